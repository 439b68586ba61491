#include "strata/runtime/schedule/scheduler.hpp"

#include <algorithm>
#include <utility>

#include "strata/kv/offload.hpp"
#include "strata/kv/page_pool.hpp"

namespace strata::detail {
namespace {

/// A prefill leaves the cache slots that it borrowed empty. Bulk copies refill them much faster than decode
/// misses would, so this fraction of the prefill's duration is spent on that after the first token.
constexpr double refill_share = 0.05;

}  // namespace

scheduler::scheduler(std::unique_ptr<model_runner> runner)
    : usual_context(runner->plan().usual_context), runner_(std::move(runner)) {}

/// Returns the tasks of `work`'s prefill, in the order of their prompts.
std::vector<task*> scheduler::sharers_of(const task& work) const {
  std::vector<task*> sharers;
  for (const auto& each : running_)
    if (each->prefill == work.prefill) sharers.push_back(each.get());
  return sharers;
}

void scheduler::advance_prefill(task& work) {
  decoder_.drain();
  current_ = &work;
  const std::vector<task*> batch = sharers_of(work);
  const bool done = work.prefill->advance();

  for (task* each : batch) {
    const int progress =
        each->output.embedded_tokens() + (done ? each->prompt_length() : each->prefill_progress());
    if (!each->output.ended())
      each->output.notify([&](job_listener& listener) { listener.on_progress(progress); });
  }
  if (done) work.embeds() ? finish_text(work) : begin_decoding(batch);
  const engine_counters counters = runner_->take_counters();
  for (task* each : batch) each->result.counters += counters;
  totals_.experts += counters;
  current_ = nullptr;
}

/// Frees an embedding job's sequence, and sends the job to the back of the queue if it has more texts.
void scheduler::finish_text(task& work) {
  work.prefill.reset();
  work.seq.reset();
  work.uncached_tokens.reset();
  work.result.timings.prompt_seconds += work.phase.seconds();
  totals_.prompt_tokens += work.prompt_length();
  work.output.finish_text();
  if (!work.output.ended())
    queued_.splice(queued_.end(), running_,
                   std::ranges::find_if(running_, [&](const auto& each) { return each.get() == &work; }));
}

void scheduler::begin_decoding(std::span<task* const> batch) {
  for (int row = 0; task * work : batch) {
    generation_timings& timings = work->result.timings;
    timings.encoded_images = work->prefill->pictures().encoded();
    timings.image_seconds = work->prefill->pictures().seconds();
    work->prefill.reset();
    if (!work->output.ended()) work->output.extend(runner_->last().output(), row);
    ++row;
    timings.prompt_seconds = work->phase.seconds();
    work->phase.restart();
    totals_.prompt_tokens += timings.prompt_tokens;
    totals_.new_tokens += work->output.new_tokens().size();
  }
  if (std::ranges::any_of(batch, [](const task* work) { return !work->output.ended(); }))
    for (const placed_stage& each : runner_->stages())
      each->experts().refill(refill_share * batch.front()->result.timings.prompt_seconds /
                             static_cast<double>(runner_->stages().size()));
  for (task* work : batch) {
    // Store the prompt in the prefix cache now in two cases. Queued jobs may well share its prefix. And with
    // per-request routing only the prompt is reusable, since prefill always routes exactly.
    const bool now = work->request().routing || (!queued_.empty() && !work->output.ended());
    current_ = work;
    if (now && work->keeps()) reuse_.save(*work->seq, work->owner(), false);
  }
}

/// Runs one decode step or advances one prefill, depending on whose time slice it is.
void scheduler::run_turn() {
  std::vector<task*> decoding;
  for (const auto& each : running_)
    if (!each->prefill && !each->output.ended() && (may_grow(*each) || each->in_flight))
      decoding.push_back(each.get());
  if (decoding.empty() && !running_.empty() && std::ranges::all_of(running_, [](const auto& each) {
        return each->waits_for_pages && !each->output.ended();
      }))
    return swap_out();
  if (paused_ && !decoding.empty() && paused_->phase.seconds() > retry_wait_seconds) drop_paused();

  task* prefill = active_prefill();
  if (!prefill || decoding.empty() ||
      turn_.seconds() > (prefill_turn_ ? turns.prompt_seconds : turns.decode_seconds)) {
    prefill_turn_ = !prefill || decoding.empty() || !prefill_turn_;
    turn_.restart();
  }
  const stopwatch watch;
  if (!decoding.empty() && !(prefill && prefill_turn_) && decoder_.step(decoding)) {
    totals_.decode_seconds += watch.seconds();
  } else if (prefill) {
    advance_prefill(*prefill);
    totals_.prompt_seconds += watch.seconds();
  } else if (!decoding.empty()) {
    drop_paused();  // The paused prefill holds the memory that decode needs.
  }
}

void scheduler::retire(std::unique_ptr<task> work) {
  generation_timings& timings = work->result.timings;
  if (work->seq) (work->prefill ? timings.prompt_seconds : timings.decode_seconds) = work->phase.seconds();
  work->output.report(work->result);
  if (!work->seq) return;
  decoder_.drain();
  if (work->output.failed() || work->deleted) return;
  if (work->prefill) {
    if (work->reads_prompt() || work->prefill->is_batch()) return;  // A retry could not continue it.
    drop_paused();
    work->phase.restart();
    paused_ = std::move(work);
    return;
  }
  // A reply generated with per-request routing must not be reused as a prefix.
  if (work->request().routing) return;
  if (work->keeps()) reuse_.save(*work->seq, work->owner(), true);
  if (running_.empty() && !paused_) reuse_.keep_on_device(std::move(work->seq), work->owner());
}

/// A task's sequence must stay while a decode step or a batched prefill still works on it.
bool scheduler::may_retire(const task& work) const {
  const auto has_ended = [](const task* each) { return each->output.ended(); };
  return !work.in_flight && has_ended(&work) &&
         (!work.prefill || std::ranges::all_of(sharers_of(work), has_ended));
}

void scheduler::retire_ended() {
  for (const auto& each : running_)
    if (each->prefill) each->output.check_cancelled();
  for (tasks* list : {&queued_, &running_})
    for (auto next = list->begin(); next != list->end();) {
      task& work = **next;
      if (!work.in_flight) work.output.check_cancelled();
      if (!may_retire(work)) {
        ++next;
        continue;
      }
      std::unique_ptr<task> ended = std::move(*next);
      list->erase(next);
      retire(std::move(ended));
      next = list->begin();  // Retiring drains the pipeline, which may have ended other jobs.
    }
}

void scheduler::drop_paused() {
  if (!paused_) return;
  decoder_.drain();
  const std::unique_ptr<task> dropped = std::move(paused_);
  dropped->prefill.reset();
  if (dropped->keeps()) reuse_.save(*dropped->seq, dropped->owner(), false);
}

/// Handles the current exception: resets the stages, and fails the jobs that were being worked on, or all
/// jobs if the engine cannot continue.
void scheduler::recover() {
  // A failure that belongs to no particular job is tolerated once. A second in a row fails every job.
  const bool has_culprit =
      current_ || std::ranges::any_of(running_, [](const auto& each) { return each->in_flight; });
  bool fail_all = !has_culprit && std::exchange(failed_last_, true);
  try {
    runner_->recover();
    failure_ = runner_->store()->changed_file();
  } catch (const std::exception& problem) {
    failure_ = problem.what();
    fail_all = true;
  }
  decoder_.abandon();
  for (tasks* list : {&queued_, &running_})
    for (const auto& each : *list) {
      const bool is_current =
          each.get() == current_ || (current_ && each->prefill && each->prefill == current_->prefill);
      if (fail_all || each->in_flight || is_current) each->output.fail_with_current_exception();
      each->in_flight = false;
    }
  current_ = nullptr;
  reuse_.clear_device();
}

void scheduler::step() {
  try {
    retire_ended();
    admit();
    run_turn();
    retire_ended();
    failed_last_ = false;
  } catch (...) {
    recover();
  }
}

void scheduler::when_idle(const std::function<void()>& work) {
  try {
    decoder_.drain();
    work();
  } catch (...) {
    recover();
  }
}

void scheduler::cancel_all() {
  for (const tasks* list : {&queued_, &running_})
    for (const auto& each : *list) *each->output.work().cancelled = true;
}

void scheduler::forget() {
  paused_.reset();
  reuse_.clear_device();
}

bool scheduler::erase(std::uint64_t label) {
  bool found = paused_ && paused_->owner().has(label);
  if (found) paused_.reset();
  for (const tasks* list : {&queued_, &running_})
    for (const auto& each : *list)
      if (each->owner().has(label)) found = each->deleted = true;
  found = reuse_.erase(label) || found;
  if (found) runner_->pictures().clear();  // It does not know which pictures were that conversation's.
  return found;
}

scheduler_status scheduler::status() const {
  const engine_plan& plan = runner_->plan();
  scheduler_status status{.slots = plan.batch,
                          .queued = static_cast<int>(queued_.size()),
                          .sequence_capacity = plan.pool_bytes,
                          .conversations = reuse_.status(),
                          .totals = totals_,
                          .failure = failure_};
  int pages = 0;
  for (const auto& each : running_) {
    const int prompt = each->all_prompt_tokens();
    status.running.push_back(
        {each->id, !each->prefill, prompt,
         each->prefill ? each->output.embedded_tokens() + each->prefill_progress() : prompt,
         static_cast<int>(each->output.new_tokens().size()), each->owner().key});
    pages += device_pages(plan.model, page_count(static_cast<int>(each->output.text().size())));
  }
  status.sequence_bytes = page_pool::bytes_for(plan.model, static_cast<int>(running_.size()), pages);
  return status;
}

}  // namespace strata::detail
