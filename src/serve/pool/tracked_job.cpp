#include "pool/tracked_job.hpp"

#include <algorithm>
#include <utility>

#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve {

tracked_job::tracked_job(const job& work, std::string model, request_label label, request_log& log,
                         end_callback on_end)
    : listener_(work.listener),
      log_(log),
      on_end_(std::move(on_end)),
      record_{.id = ++log.last_id,
              .arrival = std::time(nullptr),
              .model = std::move(model),
              .label = std::move(label),
              .reuse = {.prompt_tokens = static_cast<int>(work.request.prompt.size())}} {
  constexpr std::size_t longest_client = 200;
  record_.label.client.resize(std::min(record_.label.client.size(), longest_client));
}

void tracked_job::on_start(const reuse_report& reuse) {
  record_.reuse = reuse;
  record_.queue_seconds = age_.seconds();
  prefilled_ = reuse.reused;
  listener_->on_start(reuse);
}

void tracked_job::on_progress(int tokens) {
  const int before = prefilled_.value_or(0);
  prefilled_ = std::max(before, tokens);
  log_.prefilled_tokens += *prefilled_ - before;
  listener_->on_progress(tokens);
}

bool tracked_job::on_token(const scored_token& chosen, std::span<const scored_token> best) {
  if (++record_.new_tokens == 1) record_.first_token_seconds = age_.seconds();
  ++log_.generated_tokens;
  ended_by_listener_ = !listener_->on_token(chosen, best);
  return !ended_by_listener_;
}

void tracked_job::on_finish(const generation& result) {
  // A listener ends the job when it finds a stop string. The engine reports that as cancelled, but it is a
  // normal stop.
  if (result.finish == finish_reason::stop || ended_by_listener_) return end(outcome::stop, result, nullptr);
  end(result.finish == finish_reason::length ? outcome::length : outcome::cancelled, result, nullptr);
}

void tracked_job::on_failure(const std::exception_ptr& problem) { end(outcome::failed, {}, problem); }

void tracked_job::end(outcome how, const generation& result, std::exception_ptr problem) {
  if (std::exception_ptr instead = on_end_(replica_, how)) problem = std::move(instead);
  record_.end = problem ? outcome::failed : how;
  if (problem) record_.problem = http_error::from(problem).what();
  record_.replica = replica_.value_or(0);
  record_.timings = result.timings;
  record_.total_seconds = age_.seconds();
  if (!prefilled_) record_.queue_seconds = record_.total_seconds;
  log_.add(std::move(record_));
  const std::shared_ptr<job_listener> listener = std::move(listener_);
  problem ? listener->on_failure(problem) : listener->on_finish(result);
}

}  // namespace strata::detail::serve
