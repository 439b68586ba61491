#pragma once

// Moves decode steps through the stages of a model.

#include <deque>

#include "strata/runtime/sequence.hpp"

namespace strata::detail {

/// One sequence's input to a decode step: its last token, followed by its drafts.
struct sequence_window {
  sequence* owner;
  std::span<const token_id> tokens;
};

/// A first-in, first-out pipeline of decode steps over the stages. One host thread drives all stages by
/// polling them. A sequence must have reserved KV pages for its window before the window is launched.
class decode_pipeline {
 public:
  explicit decode_pipeline(model_runner& runner) : runner_(runner) {}

  /// Starts a step that has one window for each sequence. No token becomes part of its sequence until
  /// `commit` says how many were accepted. `following` is the first token of the window that `launch_early`
  /// will start next, if there is one; the draft layer needs its embedding.
  void launch(std::span<const sequence_window> windows, const std::optional<routing::tunable>& routing,
              std::optional<token_id> following = {});
  /// Speculatively starts the window that continues the last launched one, assuming that all of that one is
  /// accepted. It does not enter the last stage until that one has finished. Together the two windows have at
  /// most `max_window_rows` tokens.
  void launch_early(const sequence_window& window, const std::optional<routing::tunable>& routing);
  /// Discards the window started by `launch_early`, because the assumption behind it failed.
  void discard_early();

  /// Waits for the oldest step. Its logits are then in the last stage's `output()`.
  void finish_oldest();
  /// Appends the first `count` tokens of the sequence's window in the finished step to the sequence. The
  /// window starts at output row `first_row`.
  void commit(sequence& owner, int first_row, int count);

  /// Runs the draft layer to predict the token after each window's last, into the last stage's `output()`.
  /// Calls must start at `depth` 0 and pass the same sequences, in the same order, at each further depth.
  void draft(std::span<const sequence_window> windows, int depth,
             const std::optional<routing::tunable>& routing);

  /// Waits until no stage is busy. Every step must have been finished or discarded.
  void drain();
  /// Drops all steps after a failure. Call it once the stages have recovered.
  void abandon() { pending_.clear(); }

 private:
  struct pending_step {
    step_request step;
    std::size_t stage = 0;  ///< The stage that is running the step, or that runs it next.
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
