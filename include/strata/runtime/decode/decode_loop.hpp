#pragma once

// The decode side of the scheduler: batching, speculative decoding and sampling.

#include "strata/runtime/schedule/task.hpp"
#include "strata/runtime/speculative/drafter.hpp"

namespace strata::detail {

/// Chooses between two options (false and true) by their measured tokens per second. It alternates at first,
/// then takes the faster one, and periodically tries the other to keep its estimate current.
class throughput_choice {
 public:
  bool next();
  void observe(bool option, int tokens, double seconds);

 private:
  std::array<double, 2> tokens_{}, seconds_{};
  int choices_ = 0;
};

/// Runs speculative decoding for all decoding tasks: drafts tokens, verifies them in a batched step, and
/// samples.
///
/// On a layer split the tasks are divided into groups (micro-batches), one per stage, so that all stages are
/// busy. A single task can instead be overlapped with itself: its window is halved, and the second half
/// enters the first stage before the first half has been verified.
class decode_loop {
 public:
  decode_loop(model_runner& runner, work_totals& totals);

  /// Launches groups of `tasks` until the pipeline is full, then finishes the oldest group. Returns false if
  /// no task could run.
  bool step(std::span<task* const> tasks);
  /// Finishes every running group, so that the stages are free for other work.
  void drain();
  /// Drops all running groups after a failure. Call it once the stages have recovered.
  void abandon();

  decode_pipeline& pipeline() { return pipeline_; }

 private:
  /// The tasks that share one decode step, with a window for each.
  struct group {
    std::vector<task*> tasks;
    std::vector<proposal> windows;
    bool overlaps = false;
    /// If its single window was launched as two halves, the tokens in the first half. Otherwise 0.
    int first_half = 0;
    stopwatch watch;
  };

  bool may_overlap(std::size_t tasks) const;
  group gather(std::span<task* const> tasks, std::size_t most, int max_tokens_each);
  void launch(group& next);
  /// Samples from the window's logits, which start at output row `first_result`, until a sampled token
  /// differs from the next draft or the job ends. Commits the window's tokens up to there, and returns how
  /// many.
  int verify(task& owner, std::span<const token_id> window_tokens, int first_result);
  /// Verifies a window that was launched as two halves. The second half is discarded unless all drafts up to
  /// and including its first token are accepted.
  int verify_halves(group& finished);
  void finish_oldest();

  model_runner& runner_;
  work_totals& totals_;
  decode_pipeline pipeline_;
  drafter drafter_;
  std::vector<window_costs> costs_;  ///< Indexed by the number of tasks in a group.
  /// Whether overlapping the halves of a single task's window is faster than not doing so.
  throughput_choice overlap_choice_;
  std::deque<group> running_;
  std::uint64_t launched_ = 0;
};

}  // namespace strata::detail
