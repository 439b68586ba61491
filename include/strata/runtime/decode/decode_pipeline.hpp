#pragma once

#include <deque>

#include "strata/runtime/sequence.hpp"

namespace strata::detail {

/// A sequence's last token and its drafts.
struct sequence_window {
  sequence* owner;
  std::span<const token_id> tokens;
};

/// Decode steps on their way through the stages, in order. One thread serves them all. Sequences must have
/// reserved their rows.
class decode_pipeline {
 public:
  explicit decode_pipeline(model_runner& runner) : runner_(runner) {}

  /// Sends off a step, none of which stays until `commit` says how many rows do. `following` is the token
  /// that may come after its last row.
  void launch(std::span<const sequence_window> windows, const std::optional<routing::tunable>& routing,
              std::optional<token_id> following = {});
  /// Sends off the window that follows if all of the last one stays. It never reaches the last stage before
  /// that one has landed. The two have at most `max_window_rows` rows together.
  void launch_early(const sequence_window& window, const std::optional<routing::tunable>& routing);
  /// The window ahead is void.
  void discard_early();

  /// Waits for the oldest step, whose rows become the results.
  void finish_oldest();
  /// Keeps a sequence's first rows of the step that has landed, from result `first_row` on.
  void commit(sequence& owner, int first_row, int count);

  /// Has the draft layer guess the token after each window's last, as the results. Depth 0 comes
  /// first, and the windows stay the same from one depth to the next.
  void draft(std::span<const sequence_window> windows, int depth,
             const std::optional<routing::tunable>& routing);

  /// Waits until no stage is busy. All steps must have landed or been taken back.
  void drain();
  /// Forgets every step, once the stages have recovered.
  void abandon() { pending_.clear(); }

 private:
  struct pending_step {
    step_request step;
    std::size_t stage = 0;  ///< That has it, or takes it next.
    bool running = false;
    bool is_discarded = false;
  };

  pending_step& add_step(const std::optional<routing::tunable>& routing);
  void add_window(step_request& step, const sequence_window& window, int position, bool provisional);
  void prefetch_ngram_rows(const sequence_window& window);
  void send(pending_step& next, std::span<const sequence_window> windows, token_id following);
  bool may_start(std::size_t index, bool may_finish) const;
  void poll(bool may_finish);

  model_runner& runner_;
  std::deque<std::unique_ptr<pending_step>> pending_;
  std::vector<token_id> tokens_;
  step_request drafts_;
};

}  // namespace strata::detail
