#pragma once

#include "metrics/request_log.hpp"
#include "strata/core/stopwatch.hpp"

namespace strata::detail::serve {

/// Stands between the engine and a job's listener, and records how the job went. The log and the owner hear
/// of the end first, so that a client who has its reply finds the server idle.
class tracked_job final : public job_listener {
 public:
  /// Told the job's replica, if it reached one, and how it ended. It may give a failure for the
  /// listener to hear instead of the job's own end.
  using end_callback = std::function<std::exception_ptr(std::optional<int> replica, outcome end)>;

  tracked_job(const job& work, std::uint64_t id, request_label label, request_log& log, end_callback on_end);

  /// Call it before the replica gets the job.
  void assign(std::optional<int> replica) { replica_ = replica; }

  void on_start(const reuse_report& reuse) override;
  void on_progress(int tokens) override;
  bool on_token(const scored_token& chosen, std::span<const scored_token> best) override;
  void on_finish(const generation& result) override;
  void on_failure(const std::exception_ptr& problem) override;

 private:
  void end(outcome how, const generation& result, std::exception_ptr problem);

  std::shared_ptr<job_listener> listener_;
  request_log& log_;
  end_callback on_end_;
  request_record record_;
  stopwatch age_;
  std::optional<int> replica_;
  std::optional<int> prefilled_;  ///< Of the prompt. Unset while it is queued.
  bool ended_by_listener_ = false;
};

}  // namespace strata::detail::serve
