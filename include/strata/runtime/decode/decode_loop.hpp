#pragma once

#include "strata/runtime/schedule/task.hpp"
#include "strata/runtime/speculative/drafter.hpp"

namespace strata::detail {

/// Learns which of two ways gives more tokens a second, and now and then tries the other.
class throughput_choice {
 public:
  bool next();
  void observe(bool option, int tokens, double seconds);

 private:
  std::array<double, 2> tokens_{}, seconds_{};
  int choices_ = 0;
};

/// Drafts, verifies and samples for the tasks that are decoding. On a split they go in groups, one for each
/// stage; a lone task may instead have its next window started early.
class decode_loop {
 public:
  decode_loop(model_runner& runner, work_totals& totals);

  /// Sends off as many groups of `tasks` as there is room for, and lands one. False if none could run.
  bool step(std::span<task* const> tasks);
  /// Lands every group, so that the stages are free for other work.
  void drain();
  /// Forgets every group, once the stages have recovered.
  void abandon();

  decode_pipeline& pipeline() { return pipeline_; }

 private:
  struct group {
    std::vector<task*> tasks;
    std::vector<proposal> windows;
    bool overlaps = false;
    int first_half = 0;  ///< Of its lone window, if the rest went ahead as a second.
    stopwatch watch;
  };

  bool may_overlap(std::size_t tasks) const;
  group gather(std::span<task* const> tasks, std::size_t most, int max_tokens_each);
  void launch(group& next);
  /// Samples from the results of a window's `rows`, for as long as the drafts among them were right.
  int verify(task& owner, std::span<const token_id> window_tokens, int first_result);
  int verify_halves(group& finished);
  void finish_oldest();

  model_runner& runner_;
  work_totals& totals_;
  decode_pipeline pipeline_;
  drafter drafter_;
  std::vector<window_costs> costs_;  ///< By the tasks in a group.
  throughput_choice overlap_choice_;
  std::deque<group> running_;
  std::uint64_t launched_ = 0;
};

}  // namespace strata::detail
