#pragma once

#include "metrics/request_log.hpp"
#include "strata/core/stopwatch.hpp"

namespace strata::detail::serve {

/// Wraps a job's listener, and records the job's timings and outcome. The pool and the request log learn of
/// the end before the listener does, so that a client that has its reply finds the server idle.
class tracked_job final : public job_listener {
 public:
  /// Called with the job's replica, if it reached one, and its outcome. It may return an exception, which the
  /// listener then gets in place of the job's own result.
  using end_callback = std::function<std::exception_ptr(std::optional<int> replica, outcome end)>;

  tracked_job(const job& work, std::string model, request_label label, request_log& log, end_callback on_end);

  /// Records the job's replica. Call it before submitting the job there.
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
  /// The prompt tokens prefilled or reused so far. Unset while the job is queued.
  std::optional<int> prefilled_;
  bool ended_by_listener_ = false;
};

}  // namespace strata::detail::serve
