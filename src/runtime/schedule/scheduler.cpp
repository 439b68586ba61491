#include "strata/runtime/schedule/scheduler.hpp"

#include <algorithm>
#include <utility>

#include "strata/kv/offload.hpp"
#include "strata/kv/page_pool.hpp"
#include "strata/routing/comparison.hpp"

namespace strata::detail {
namespace {

constexpr int spare_pages_each = 8;  // KV pages that a prefill leaves free for each running job to grow into.

/// A prefill leaves the cache slots that it borrowed empty. Bulk copies refill them much faster than decode
/// misses would, so this fraction of the prefill's duration is spent on that after the first token.
constexpr double refill_share = 0.05;

/// A long prompt is admitted with room for a reply of this fraction of the usual context.
constexpr int reply_share_divisor = 16;

int prompt_length(const task& work) { return static_cast<int>(work.output.prompt().size()); }
int all_prompt_tokens(const task& work) { return static_cast<int>(work.request().prompt.size()); }

}  // namespace

scheduler::scheduler(std::unique_ptr<model_runner> runner)
    : usual_context(runner->plan().usual_context), runner_(std::move(runner)) {}

/// Returns the KV pages that are reserved for the task, including those for drafts.
int scheduler::pages_for(const task& work) const {
  const int furthest =
      static_cast<int>(work.output.text().size()) + work.output.tokens_left() + max_window_rows;
  const int reserved = std::max(
      {usual_context, prompt_length(work) + usual_context / reply_share_divisor, work.granted_positions});
  return page_count(std::min({furthest, reserved, runner_->model().context}));
}

std::vector<int> scheduler::reserved_pages() const {
  std::vector<int> pages;
  for (const auto& each : running_) pages.push_back(pages_for(*each));
  return pages;
}

bool scheduler::has_slot_for(const task& work) const {
  std::vector<int> pages = reserved_pages();
  pages.push_back(pages_for(work));
  for (const auto& other : running_) {
    if (other->waits_for_pages) return false;
    // CUDA graphs are kept for only one per-request routing at a time.
    const auto& routing = other->request().routing;
    if (routing && work.request().routing && !same_routing(routing, work.request().routing)) return false;
  }
  return std::ssize(pages) <= runner_->plan().batch && runner_->could_hold(pages);
}

/// Returns the task whose prefill runs next, or null. That is the newest one, since it has preempted any
/// other.
task* scheduler::active_prefill() const {
  const auto found = std::find_if(running_.rbegin(), running_.rend(),
                                  [](const auto& each) { return each->prefill && !each->output.ended(); });
  return found == running_.rend() ? nullptr : found->get();
}

/// Whether `work` may interrupt the prefill of `longer`. It must need less than half of what `longer` has
/// left. Preemption does not nest, and the preempting prompts may total at most `longer`'s own length, so it
/// cannot starve.
bool scheduler::may_preempt(task& work, const task& longer) {
  if (work.swapped ||
      std::ranges::count_if(running_, [](const auto& each) { return each->prefill != nullptr; }) > 1)
    return false;
  if (work.reads_prompt() && !work.uncached_tokens) work.uncached_tokens = prompt_length(work);
  const int uncached_tokens =
      work.uncached_tokens
          ? *work.uncached_tokens
          : work.uncached_tokens.emplace(reuse_.uncached_tokens(work.output.prompt(), work.owner()));
  return 2 * uncached_tokens < longer.prefill->tokens_left() &&
         longer.preempted_tokens + uncached_tokens <= prompt_length(longer);
}

/// If `work` is a retry of the paused prefill's prompt, takes that prefill over and returns true.
bool scheduler::resume_paused(task& work, reuse_report& reuse) {
  if (!paused_ || work.reads_prompt() || !paused_->owner().shares_with(work.owner()) ||
      !std::ranges::equal(paused_->output.prompt(), work.output.prompt()))
    return false;
  work.seq = std::move(paused_->seq);
  work.prefill = std::move(paused_->prefill);
  paused_.reset();
  reuse = {prompt_length(work), work.prefill->progress(), prompt_length(work), reuse_source::device};
  return true;
}

/// Starts a prefill, and drops the paused one unless the new prompt is much shorter and fits beside it.
/// Clients often send a short request, such as for a chat title, between a long one and its retry.
bool scheduler::begin_beside_paused(task& work, reuse_report& reuse) {
  if (paused_ && 4 * prompt_length(work) < paused_->prefill->progress() && begin_prefill(work, reuse))
    return true;
  drop_paused();
  return begin_prefill(work, reuse);
}

bool scheduler::begin_prefill(task& work, reuse_report& reuse) {
  const std::span<const token_id> prompt = work.output.prompt();
  work.seq = work.reads_prompt() ? reuse_.start_empty(prompt_length(work), reuse)
                                 : reuse_.resume(prompt, work.owner(), reuse);
  if (!work.seq) return false;
  sequence& seq = *work.seq;
  if (seq.length > 0 && runner_->model().drafter) {
    // The draft layer's KV entry for the last reused token depends on the next token, which is known only
    // now.
    const sequence_window next{&seq, prompt.subspan(seq.length, 1)};
    decoder_.pipeline().draft({&next, 1}, 0, {});
  }
  seq.tokens.assign(prompt.begin(), prompt.end());
  const std::vector<int> checkpoints = reuse_.checkpoints_for(work.output.work(), seq);
  const int spare_pages = spare_pages_each * static_cast<int>(running_.size());
  const prefill_outputs outputs = work.output.wanted_outputs(runner_->last().output());
  const picture_feeder pictures(work.request().images, seq.length, prompt_length(work),
                                work.keeps() ? &runner_->pictures() : nullptr, work.owner());
  work.prefill = prefill_pipeline::open(*runner_, seq, checkpoints, spare_pages, outputs, pictures);
  if (!work.prefill && !active_prefill())
    work.prefill = prefill_pipeline::open(*runner_, seq, checkpoints, 0, outputs, pictures);
  if (!work.prefill) work.seq.reset();
  return work.prefill != nullptr;
}

bool scheduler::start(task& work) {
  decoder_.drain();
  if (work.swapped) return swap_in(work);
  current_ = &work;
  work.phase.restart();
  reuse_report reuse;
  const bool started = resume_paused(work, reuse) || begin_beside_paused(work, reuse);
  current_ = nullptr;
  if (!started || work.output.embedded_tokens() > 0) return started;
  reuse.prompt_tokens = all_prompt_tokens(work);
  work.result.timings.reused_tokens = reuse.reused;
  work.result.timings.prompt_tokens = reuse.prompt_tokens - reuse.reused;
  totals_.reused_tokens += reuse.reused;
  work.output.notify([&](job_listener& listener) { listener.on_start(reuse); });
  return true;
}

/// Starts at most one queued job: the first, or while a prefill is running, the first that may preempt it.
void scheduler::admit() {
  task* longer = active_prefill();
  for (auto next = queued_.begin(); next != queued_.end() && has_slot_for(**next); ++next) {
    task& work = **next;
    if (longer && !may_preempt(work, *longer)) continue;
    if (start(work)) {
      if (longer) longer->preempted_tokens += work.result.timings.prompt_tokens;
      return running_.splice(running_.end(), queued_, next);
    }
    // The other prefill holds the memory. Make this job look too long to preempt it, so that it waits.
    work.uncached_tokens = prompt_length(work) + runner_->model().context;
    return;
  }
}

/// Extends the task's reservation to cover its next decode step. Returns false if other jobs hold the memory.
bool scheduler::may_grow(task& work) {
  // Two windows, since a step may first finish one that is running.
  const int needed = static_cast<int>(work.output.text().size()) + 2 * max_window_rows;
  const int pages = pages_for(work);
  const int before = std::exchange(work.granted_positions, std::max(work.granted_positions, needed));
  work.waits_for_pages = pages_for(work) > pages && !runner_->could_hold(reserved_pages());
  if (work.waits_for_pages) work.granted_positions = before;
  return !work.waits_for_pages;
}

/// When every running job waits for pages, moves the shortest one's sequence to RAM, and the job to the front
/// of the queue. If RAM is short too, its reply ends there.
void scheduler::swap_out() {
  decoder_.drain();
  const auto shortest =
      std::ranges::min_element(running_, {}, [](const auto& each) { return each->output.text().size(); });
  task& work = **shortest;
  current_ = &work;
  work.swapped = reuse_.copy_to_ram(*work.seq);
  current_ = nullptr;
  work.waits_for_pages = false;
  if (!work.swapped) return work.output.cut_short();
  work.seq.reset();
  work.granted_positions = static_cast<int>(work.output.text().size()) + usual_context / reply_share_divisor;
  queued_.splice(queued_.begin(), running_, shortest);
}

bool scheduler::swap_in(task& work) {
  drop_paused();
  const auto length = static_cast<int>(work.swapped->tokens.size());
  reuse_report unused;
  current_ = &work;
  work.seq = reuse_.start_empty(length, unused);
  if (work.seq) work.seq->load(*std::exchange(work.swapped, nullptr), length);
  current_ = nullptr;
  return work.seq != nullptr;
}

void scheduler::advance_prefill(task& work) {
  decoder_.drain();
  current_ = &work;
  const bool done = work.prefill->advance();

  const int progress =
      work.output.embedded_tokens() + (done ? prompt_length(work) : work.prefill->progress());
  work.output.notify([&](job_listener& listener) { listener.on_progress(progress); });
  if (done) work.embeds() ? finish_text(work) : begin_decoding(work);
  const engine_counters counters = runner_->take_counters();
  work.result.counters += counters;
  totals_.experts += counters;
  current_ = nullptr;
}

/// Frees an embedding job's sequence, and sends the job to the back of the queue if it has more texts.
void scheduler::finish_text(task& work) {
  work.prefill.reset();
  work.seq.reset();
  work.uncached_tokens.reset();
  work.result.timings.prompt_seconds += work.phase.seconds();
  totals_.prompt_tokens += prompt_length(work);
  work.output.finish_text();
  if (!work.output.ended())
    queued_.splice(queued_.end(), running_,
                   std::ranges::find_if(running_, [&](const auto& each) { return each.get() == &work; }));
}

void scheduler::begin_decoding(task& work) {
  work.result.timings.encoded_images = work.prefill->pictures().encoded();
  work.result.timings.image_seconds = work.prefill->pictures().seconds();
  work.prefill.reset();
  if (!work.output.ended()) work.output.extend(runner_->last().output(), 0);
  work.result.timings.prompt_seconds = work.phase.seconds();
  work.phase.restart();
  if (!work.output.ended())
    for (const placed_stage& each : runner_->stages())
      each->experts().refill(refill_share * work.result.timings.prompt_seconds /
                             static_cast<double>(runner_->stages().size()));
  totals_.prompt_tokens += work.result.timings.prompt_tokens;
  totals_.new_tokens += work.output.new_tokens().size();
  // Store the prompt in the prefix cache now in two cases. Queued jobs may well share its prefix. And with
  // per-request routing only the prompt is reusable, since prefill always routes exactly.
  const bool now = work.request().routing || (!queued_.empty() && !work.output.ended());
  if (now && work.keeps()) reuse_.save(*work.seq, work.owner(), false);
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
    if (work->reads_prompt()) return;  // A retry could not continue it.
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
    const int prompt = all_prompt_tokens(*each);
    status.running.push_back(
        {each->id, !each->prefill, prompt,
         each->prefill ? each->output.embedded_tokens() + each->prefill->progress() : prompt,
         static_cast<int>(each->output.new_tokens().size()), each->owner().key});
    pages += device_pages(plan.model, page_count(static_cast<int>(each->output.text().size())));
  }
  status.sequence_bytes = page_pool::bytes_for(plan.model, static_cast<int>(running_.size()), pages);
  return status;
}

}  // namespace strata::detail
