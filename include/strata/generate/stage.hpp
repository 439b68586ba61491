#pragma once

#include <functional>
#include <span>

#include "strata/core/counters.hpp"
#include "strata/generate/memory_plan.hpp"
#include "strata/generate/status.hpp"
#include "strata/routing/comparison.hpp"

namespace strata::detail {

/// Rows in RAM, on their way from one stage to the next.
class rows_in_transit {
 public:
  rows_in_transit(const stream_shape& streams, int count) : bytes_(measure<carried_rows>(streams, count)) {
    carver room(bytes_.data());
    rows_ = carried_rows(room, streams, count);
  }

  const carried_rows& rows() const { return rows_; }

 private:
  std::vector<std::byte> bytes_;
  carried_rows rows_;
};

using handover = std::unique_ptr<rows_in_transit>;

/// One sequence's rows in a step. See `segment`.
struct window_part {
  int sequence = 0;
  int rows = 0;
  int position = 0;
  int applied = 0;
  bool provisional = false;
};

struct step_request {
  std::vector<window_part> parts;
  int rows = 0;
  std::vector<std::byte> embeddings;  ///< Of the rows, and of the token that may follow the last.
  bool is_followed = false;           ///< Another step reads that token, with no guess in between.
  std::vector<std::byte> ngram_rows;
  std::optional<routing::tunable> routing;  ///< Unset: the engine's.
  handover handed;                          ///< Only a split has one.
};

/// A place in a prompt at which the state is copied.
struct cut {
  int position = 0;
  int index = 0;  ///< Among the prompt's cuts.
};

/// Rows of a prompt that go through all layers together.
struct prompt_span {
  int sequence = 0;
  std::span<const token_id> text;  ///< The whole sequence, to the prompt's end.
  int first = 0, rows = 0;
  int applied = 0;
  std::vector<cut> cuts;  ///< Ascending, after `first`, and up to the span's end.
};

/// One prompt's borrowed memory on one stage, and the span that is going through it. The stage may do other
/// work between two calls.
class stage_prompt {
 public:
  virtual ~stage_prompt() = default;

  virtual const prompt_layout& layout() const = 0;

  /// Takes what the stage before left, if there is one.
  virtual void begin(prompt_span span, handover from_before) = 0;
  /// Takes one chunk through one layer, and gives the share of the span's work that is done: 1 at the end.
  virtual double advance() = 0;
  /// On the last stage, makes up to `max_window_rows` of the span's rows the results.
  virtual void run_head(int row, int count) = 0;
  /// Ends the span, and gives what the next stage needs, if there is one. The results stay.
  virtual handover end() = 0;
  /// The stage's part of the state at a cut of the span that has ended.
  virtual void save_cut(int index, std::byte* to) = 0;
};

/// Consecutive layers of a model on one device, whatever the back end, with their part of every sequence.
/// Between `start` and the `serve` that returns true, only `want`, `has_room`, `counters`, `map_experts` and
/// `recover` may be called.
class stage {
 public:
  virtual ~stage() = default;

  virtual engine_counters& counters() = 0;
  /// Appends the place of each of its experts.
  virtual void map_experts(std::vector<expert_place>& places) = 0;

  /// Spends up to so long on filling the slots that a prompt has given back, from RAM.
  virtual void refill_cache(double seconds) = 0;
  /// Appends each expert's heat; and takes up such heat again, giving back what is for later stages.
  virtual void save_heat(std::vector<float>& heat) const = 0;
  virtual std::span<const float> recall_heat(std::span<const float> heat) = 0;

  /// See `sequence_pool`. Room must be asked about first.
  virtual bool has_room(int sequence, int pages) const = 0;
  virtual void want(int sequence, int pages) = 0;

  /// A sequence's state, and one of its pages, to and from RAM. No `from` means a fresh state.
  virtual void load_state(int sequence, const std::byte* from) = 0;
  virtual void save_state(int sequence, std::byte* to) = 0;
  virtual void load_page(int sequence, int page, const std::byte* from) = 0;
  virtual void save_page(int sequence, int page, std::byte* to) = 0;

  /// Null if the arena cannot lend enough while it leaves `spare` bytes.
  virtual std::unique_ptr<stage_prompt> open_prompt(const prompt_size& size, std::size_t spare) = 0;

  /// Begins a step, and keeps `step` until it ends. On the last stage, its rows become the results.
  virtual void start(step_request& step) = 0;
  /// Does whatever the device is waiting for, and says whether the step has ended.
  virtual bool serve() = 0;

  // The draft layer, which is on the last stage.

  /// Lets it guess these tokens from now on.
  virtual void make_guessable(std::span<const token_id> tokens) = 0;
  /// The sequence now ends with this row of the last step.
  virtual void keep_tail(int sequence, int row) = 0;
  /// Runs one row for each part, whose embedding is of the token that follows it, and makes the guesses the
  /// results. A first guess starts from the sequence's end, and any other from the same part's last guess.
  virtual void draft(step_request& step, bool first) = 0;

  /// A result. A guess has one best token, and logits only for the draft layer's common tokens, in its first
  /// row. The logits stay valid until the next call.
  virtual const best_logits& best(int row) const = 0;
  virtual std::span<const float> logits(int row) = 0;

  /// After a failure: lets the device finish, and forgets the experts whose copies may have been cut short.
  virtual void recover() = 0;

  /// Times the device's operations between these two calls, where the back end can: seconds by name.
  virtual void start_profile() = 0;
  virtual std::vector<std::pair<std::string, double>> finish_profile() = 0;
};

}  // namespace strata::detail
