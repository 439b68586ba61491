// The half of the scheduler that decides which queued jobs start, and which jobs get KV memory.

#include <algorithm>
#include <utility>

#include "strata/kv/page_pool.hpp"
#include "strata/routing/comparison.hpp"
#include "strata/runtime/schedule/scheduler.hpp"

namespace strata::detail {
namespace {

constexpr int spare_pages_each = 8;  // KV pages that a prefill leaves free for each running job to grow into.

/// A long prompt is admitted with room for a reply of this fraction of the usual context.
constexpr int reply_share_divisor = 16;

/// A prompt waits for another's prefill, instead of joining it, if it could then reuse more tokens than this.
constexpr int most_repeated_tokens = 32;

int shared_prefix(const task& one, const task& other) {
  const std::span<const token_id> prompt = one.output.prompt();
  if (!one.owner().shares_with(other.owner())) return 0;
  return static_cast<int>(std::ranges::mismatch(prompt, other.output.prompt()).in1 - prompt.begin());
}

}  // namespace

/// Returns the KV pages that are reserved for the task, including those for drafts.
int scheduler::pages_for(const task& work) const {
  const int furthest =
      static_cast<int>(work.output.text().size()) + work.output.tokens_left() + max_window_rows;
  const int reserved = std::max(
      {usual_context, work.prompt_length() + usual_context / reply_share_divisor, work.granted_positions});
  return page_count(std::min({furthest, reserved, runner_->model().context}));
}

std::vector<int> scheduler::reserved_pages() const {
  std::vector<int> pages;
  for (const auto& each : running_) pages.push_back(pages_for(*each));
  return pages;
}

/// Whether `work` could run together with the running tasks and those `beside` it.
bool scheduler::has_slot_for(const task& work, std::span<task* const> beside) const {
  std::vector<const task*> others(beside.begin(), beside.end());
  for (const auto& each : running_) others.push_back(each.get());
  std::vector<int> pages{pages_for(work)};
  for (const task* other : others) {
    if (other->waits_for_pages) return false;
    // CUDA graphs are kept for only one per-request routing at a time.
    const auto& routing = other->request().routing;
    if (routing && work.request().routing && !same_routing(routing, work.request().routing)) return false;
    pages.push_back(pages_for(*other));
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
  if (work.reads_prompt() && !work.uncached_tokens) work.uncached_tokens = work.prompt_length();
  const int uncached_tokens =
      work.uncached_tokens
          ? *work.uncached_tokens
          : work.uncached_tokens.emplace(reuse_.uncached_tokens(work.output.prompt(), work.owner()));
  return 2 * uncached_tokens < longer.prefill->tokens_left() &&
         longer.preempted_tokens + uncached_tokens <= longer.prompt_length();
}

/// If `work` is a retry of the paused prefill's prompt, takes that prefill over and returns true.
bool scheduler::resume_paused(task& work, reuse_report& reuse) {
  if (!paused_ || work.reads_prompt() || !paused_->owner().shares_with(work.owner()) ||
      !std::ranges::equal(paused_->output.prompt(), work.output.prompt()))
    return false;
  work.seq = std::move(paused_->seq);
  work.prefill = std::move(paused_->prefill);
  paused_.reset();
  reuse = {work.prompt_length(), work.prefill_progress(), work.prompt_length(), reuse_source::device};
  return true;
}

/// Starts a prefill, and drops the paused one unless the new prompt is much shorter and fits beside it.
/// Clients often send a short request, such as for a chat title, between a long one and its retry.
bool scheduler::begin_beside_paused(task& work, reuse_report& reuse) {
  if (paused_ && 4 * work.prompt_length() < paused_->prefill_progress() && begin_prefill(work, reuse))
    return true;
  drop_paused();
  return begin_prefill(work, reuse);
}

/// Returns a sequence with the task's prompt and whatever the prefix cache has of it, or null if there is no
/// room.
std::unique_ptr<sequence> scheduler::open_sequence(const task& work, reuse_report& reuse) {
  const std::span<const token_id> prompt = work.output.prompt();
  std::unique_ptr<sequence> seq = work.reads_prompt() ? reuse_.start_empty(work.prompt_length(), reuse)
                                                      : reuse_.resume(prompt, work.owner(), reuse);
  if (!seq) return nullptr;
  if (seq->length > 0 && runner_->model().drafter) {
    // The draft layer's KV entry for the last reused token depends on the next token, which is known only
    // now.
    const sequence_window next{seq.get(), prompt.subspan(seq->length, 1)};
    decoder_.pipeline().draft({&next, 1}, 0, {});
  }
  seq->tokens.assign(prompt.begin(), prompt.end());
  return seq;
}

std::unique_ptr<prefill_pipeline> scheduler::open_prefill(const std::vector<prefill_prompt>& prompts,
                                                          const prefill_outputs& outputs,
                                                          const picture_feeder& pictures) {
  const int spare_pages = spare_pages_each * static_cast<int>(running_.size());
  auto prefill = prefill_pipeline::open(*runner_, prompts, spare_pages, outputs, pictures);
  if (prefill || active_prefill()) return prefill;
  return prefill_pipeline::open(*runner_, prompts, 0, outputs, pictures);
}

bool scheduler::begin_prefill(task& work, reuse_report& reuse) {
  work.seq = open_sequence(work, reuse);
  if (!work.seq) return false;
  const picture_feeder pictures(work.request().images, work.seq->length, work.prompt_length(),
                                work.keeps() ? &runner_->pictures() : nullptr, work.owner());
  work.prefill = open_prefill({{work.seq.get(), reuse_.checkpoints_for(work.output.work(), *work.seq)}},
                              work.output.wanted_outputs(runner_->last().output()), pictures);
  if (!work.prefill) work.seq.reset();
  return work.prefill != nullptr;
}

void scheduler::report_start(task& work, reuse_report reuse) {
  reuse.prompt_tokens = work.all_prompt_tokens();
  work.result.timings.reused_tokens = reuse.reused;
  work.result.timings.prompt_tokens = reuse.prompt_tokens - reuse.reused;
  totals_.reused_tokens += reuse.reused;
  work.output.notify([&](job_listener& listener) { listener.on_start(reuse); });
}

bool scheduler::start(task& work) {
  decoder_.drain();
  if (work.swapped) return swap_in(work);
  current_ = &work;
  work.phase.restart();
  reuse_report reuse;
  const bool started = resume_paused(work, reuse) || begin_beside_paused(work, reuse);
  current_ = nullptr;
  if (started && work.output.embedded_tokens() == 0) report_start(work, reuse);
  return started;
}

/// Returns the tasks at the front of the queue that can be prefilled together. Their prompts have no
/// pictures, and their uncached tokens together fit in one chunk.
std::vector<task*> scheduler::next_batch() {
  const memory_plan& plan = runner_->plan().stages.back().memory;
  std::vector<task*> batch;
  int rows = 0;
  for (const auto& each : queued_) {
    if (each->swapped || each->reads_prompt() || !each->request().images.empty() ||
        std::ssize(batch) == plan.step_sequences() || !has_slot_for(*each, batch))
      break;
    const int uncached = reuse_.uncached_tokens(each->output.prompt(), each->owner(), batch.empty());
    const auto repeats_work_of = [&](const task* other) {
      return shared_prefix(*each, *other) > each->prompt_length() - uncached + most_repeated_tokens;
    };
    rows += uncached;
    if (rows > plan.usual_chunk || std::ranges::any_of(batch, repeats_work_of)) break;
    batch.push_back(each.get());
  }
  return batch;
}

bool scheduler::start_batch(std::span<task* const> batch) {
  decoder_.drain();
  std::vector<std::unique_ptr<sequence>> sequences;
  std::vector<prefill_prompt> prompts;
  std::vector<reuse_report> reuse(batch.size());
  std::size_t checkpoints = 0;
  for (task* work : batch) {
    current_ = work;
    work->phase.restart();
    sequence* seq = sequences.emplace_back(open_sequence(*work, reuse[prompts.size()])).get();
    if (!seq) break;
    prompts.push_back({seq, reuse_.checkpoints_for(work->output.work(), *seq, checkpoints)});
    checkpoints += prompts.back().checkpoints.size();
  }
  std::shared_ptr<prefill_pipeline> prefill;
  // If memory is short, the last prompts stay queued. The first keeps what it has found on the device.
  while (!prompts.empty() && !(prefill = open_prefill(prompts))) {
    prompts.pop_back();
    sequences.resize(prompts.size());
  }
  current_ = nullptr;
  for (std::size_t index = 0; prefill && index < prompts.size(); ++index) {
    batch[index]->seq = std::move(sequences[index]);
    batch[index]->prefill = prefill;
    running_.splice(running_.end(), queued_, queued_.begin());
    report_start(*batch[index], reuse[index]);
  }
  return prefill != nullptr;
}

/// Starts at most one prefill: of the first queued jobs or, while a prefill is running, of the first that may
/// preempt it.
void scheduler::admit() {
  task* longer = active_prefill();
  if (!longer && !paused_ && queued_.size() > 1) {
    if (const std::vector<task*> batch = next_batch(); batch.size() > 1 && start_batch(batch)) return;
  }
  for (auto next = queued_.begin(); next != queued_.end() && has_slot_for(**next); ++next) {
    task& work = **next;
    if (longer && !may_preempt(work, *longer)) continue;
    if (start(work)) {
      if (longer) longer->preempted_tokens += work.result.timings.prompt_tokens;
      return running_.splice(running_.end(), queued_, next);
    }
    // The other prefill holds the memory. Make this job look too long to preempt it, so that it waits.
    work.uncached_tokens = work.prompt_length() + runner_->model().context;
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

}  // namespace strata::detail
