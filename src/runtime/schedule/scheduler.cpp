#include "strata/runtime/schedule/scheduler.hpp"

#include <algorithm>
#include <utility>

#include "strata/kv/offload.hpp"
#include "strata/kv/page_pool.hpp"
#include "strata/routing/comparison.hpp"

namespace strata::detail {
namespace {

constexpr int spare_pages_each = 8;  // What a decoding job may grow by while a prompt is read.

/// A prompt leaves the slots that it borrowed empty. Whole copies fill them far sooner than misses would, so
/// this share of its time again goes to that.
constexpr double refill_share = 0.05;

int prompt_length(const task& work) { return static_cast<int>(work.request().prompt.size()); }

}  // namespace

scheduler::scheduler(std::unique_ptr<model_runner> runner) : runner_(std::move(runner)) {}

int scheduler::pages_for(const task& work) const {
  const int furthest =
      static_cast<int>(work.output.text().size()) + work.output.tokens_left() + max_window_rows;
  return page_count(std::min(furthest, runner_->model().context));
}

bool scheduler::has_slot_for(const task& work) const {
  std::vector<int> pages{pages_for(work)};
  for (const auto& other : running_) {
    pages.push_back(pages_for(*other));
    // Only one routing of a request's own is recorded at a time.
    const auto& routing = other->request().routing;
    if (routing && work.request().routing && !same_routing(routing, work.request().routing)) return false;
  }
  return std::ssize(pages) <= runner_->plan().batch && runner_->could_hold(pages);
}

/// The newest prompt goes first, since it has overtaken any other.
task* scheduler::active_prefill() const {
  const auto found = std::find_if(running_.rbegin(), running_.rend(),
                                  [](const auto& each) { return each->prefill && !each->output.ended(); });
  return found == running_.rend() ? nullptr : found->get();
}

bool scheduler::may_preempt(task& work, const task& longer) {
  if (std::ranges::count_if(running_, [](const auto& each) { return each->prefill != nullptr; }) > 1)
    return false;
  const int uncached_tokens =
      work.uncached_tokens
          ? *work.uncached_tokens
          : work.uncached_tokens.emplace(reuse_.uncached_tokens(work.request().prompt, work.owner()));
  return 2 * uncached_tokens < longer.prefill->tokens_left() &&
         longer.preempted_tokens + uncached_tokens <= prompt_length(longer);
}

bool scheduler::resume_paused(task& work, reuse_report& reuse) {
  if (!paused_ || !paused_->owner().shares_with(work.owner()) ||
      paused_->request().prompt != work.request().prompt)
    return false;
  work.seq = std::move(paused_->seq);
  work.prefill = std::move(paused_->prefill);
  paused_.reset();
  reuse = {prompt_length(work), work.prefill->progress(), prompt_length(work), reuse_source::device};
  return true;
}

/// A short request, such as one for a title, may come between a long one and its retry.
bool scheduler::begin_beside_paused(task& work, reuse_report& reuse) {
  if (paused_ && 4 * prompt_length(work) < paused_->prefill->progress() && begin_prefill(work, reuse))
    return true;
  drop_paused();
  return begin_prefill(work, reuse);
}

bool scheduler::begin_prefill(task& work, reuse_report& reuse) {
  const std::vector<token_id>& prompt = work.request().prompt;
  work.seq = reuse_.resume(prompt, work.owner(), reuse);
  if (!work.seq) return false;
  sequence& seq = *work.seq;
  if (seq.length > 0 && runner_->model().drafter) {
    // The draft layer has yet to pair the last row with the token that follows it.
    const sequence_window next{&seq, std::span(prompt).subspan(seq.length, 1)};
    decoder_.pipeline().draft({&next, 1}, 0, {});
  }
  seq.tokens = prompt;
  const std::vector<int> checkpoints = reuse_.checkpoints_for(work.output.work(), seq);
  const int spare_pages = spare_pages_each * static_cast<int>(running_.size());
  work.prefill = prefill_pipeline::open(*runner_, seq, checkpoints, spare_pages);
  if (!work.prefill && !active_prefill())
    work.prefill = prefill_pipeline::open(*runner_, seq, checkpoints, 0);
  if (!work.prefill) work.seq.reset();
  return work.prefill != nullptr;
}

bool scheduler::start(task& work) {
  decoder_.drain();
  current_ = &work;
  work.phase.restart();
  reuse_report reuse;
  const bool started = resume_paused(work, reuse) || begin_beside_paused(work, reuse);
  current_ = nullptr;
  if (!started) return false;
  work.result.timings.reused_tokens = reuse.reused;
  work.result.timings.prompt_tokens = reuse.prompt_tokens - reuse.reused;
  totals_.reused_tokens += reuse.reused;
  work.output.notify([&](job_listener& listener) { listener.on_start(reuse); });
  return true;
}

void scheduler::admit() {
  task* longer = active_prefill();
  for (auto next = queued_.begin(); next != queued_.end() && has_slot_for(**next); ++next) {
    task& work = **next;
    if (longer && !may_preempt(work, *longer)) continue;
    if (start(work)) {
      if (longer) longer->preempted_tokens += work.result.timings.prompt_tokens;
      return running_.splice(running_.end(), queued_, next);
    }
    work.uncached_tokens =
        prompt_length(work) + runner_->model().context;  // It waits for the other prompt's memory.
    return;
  }
}

void scheduler::advance_prefill(task& work) {
  decoder_.drain();
  current_ = &work;
  const bool done = work.prefill->advance();

  const int progress = done ? prompt_length(work) : work.prefill->progress();
  work.output.notify([&](job_listener& listener) { listener.on_progress(progress); });
  if (done) begin_decoding(work);
  const engine_counters counters = runner_->take_counters();
  work.result.counters += counters;
  totals_.experts += counters;
  current_ = nullptr;
}

void scheduler::begin_decoding(task& work) {
  work.prefill.reset();
  if (work.output.tokens_left() > 1)
    for (const placed_stage& each : runner_->stages())
      each->experts().refill(refill_share * work.phase.seconds() /
                             static_cast<double>(runner_->stages().size()));
  if (!work.output.ended()) work.output.extend(runner_->last().output(), 0);
  work.result.timings.prompt_seconds = work.phase.seconds();
  work.phase.restart();
  totals_.prompt_tokens += work.result.timings.prompt_tokens;
  totals_.new_tokens += work.output.new_tokens().size();
  // Those that wait may well begin alike. And a prompt is exact, whatever the routing of its reply.
  const bool now = work.request().routing || (!queued_.empty() && !work.output.ended());
  if (now && work.keeps()) reuse_.save(*work.seq, work.owner(), false);
}

void scheduler::run_turn() {
  std::vector<task*> decoding;
  for (const auto& each : running_)
    if (!each->prefill && !each->output.ended()) decoding.push_back(each.get());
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
    drop_paused();  // It has the memory that they need.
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
    drop_paused();
    work->phase.restart();
    paused_ = std::move(work);
    return;
  }
  if (work->request().routing) return;  // No other request may go on from its reply.
  if (work->keeps()) reuse_.save(*work->seq, work->owner(), true);
  if (running_.empty() && !paused_) reuse_.keep_on_device(std::move(work->seq), work->owner());
}

void scheduler::retire_ended() {
  for (tasks* list : {&queued_, &running_})
    for (auto next = list->begin(); next != list->end();) {
      task& work = **next;
      if (!work.in_flight) work.output.check_cancelled();
      if (work.in_flight || !work.output.ended()) {
        ++next;
        continue;
      }
      std::unique_ptr<task> ended = std::move(*next);
      list->erase(next);
      retire(std::move(ended));
      next = list->begin();  // Landing the steps may have ended others.
    }
}

void scheduler::drop_paused() {
  if (!paused_) return;
  decoder_.drain();
  const std::unique_ptr<task> dropped = std::move(paused_);
  dropped->prefill.reset();
  if (dropped->keeps()) reuse_.save(*dropped->seq, dropped->owner(), false);
}

void scheduler::recover() {
  // A failure that concerns no job in particular is forgiven once.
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
      if (fail_all || each->in_flight || each.get() == current_) each->output.fail_with_current_exception();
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

void scheduler::at_rest(const std::function<void()>& work) {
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
  return reuse_.erase(label) || found;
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
    const int prompt = prompt_length(*each);
    status.running.push_back({each->id, !each->prefill, prompt,
                              each->prefill ? each->prefill->progress() : prompt,
                              static_cast<int>(each->output.new_tokens().size()), each->owner().key});
    pages += device_pages(plan.model, page_count(static_cast<int>(each->output.text().size())));
  }
  status.sequence_bytes = page_pool::bytes_for(plan.model, static_cast<int>(running_.size()), pages);
  return status;
}

}  // namespace strata::detail
