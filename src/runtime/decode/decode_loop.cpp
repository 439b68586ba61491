#include "strata/runtime/decode/decode_loop.hpp"

#include <algorithm>

#include "strata/routing/comparison.hpp"

namespace strata::detail {
namespace {

/// The draft threshold for an overlapped window. It is low because the extra tokens run on a stage that would
/// otherwise be idle.
constexpr double overlap_threshold = 0.15;

}  // namespace

bool throughput_choice::next() {
  constexpr int trials = 8;
  constexpr int exploration_period = 16;
  if (++choices_ <= trials) return choices_ % 2 == 1;
  const bool true_is_faster = tokens_[1] * seconds_[0] > tokens_[0] * seconds_[1];
  return true_is_faster != (choices_ % exploration_period == 0);
}

void throughput_choice::observe(bool option, int tokens, double seconds) {
  constexpr double decay = 0.95;
  const std::size_t index = option ? 1 : 0;
  tokens_[index] = tokens_[index] * decay + tokens;
  seconds_[index] = seconds_[index] * decay + seconds;
}

decode_loop::decode_loop(model_runner& runner, work_totals& totals)
    : runner_(runner),
      totals_(totals),
      pipeline_(runner),
      drafter_(runner, pipeline_),
      costs_(runner.plan().step_sequences() + 1) {}

bool decode_loop::may_overlap(std::size_t tasks) const {
  const pipelining mode = runner_.options().pipeline_windows;
  return tasks == 1 && runner_.stages().size() > 1 && runner_.plan().window_rows > 1 &&
         (mode == pipelining::on || (mode == pipelining::automatic && !runner_.plan().shares_a_card));
}

/// Forms a group of up to `most` idle tasks, taking those that have waited longest. All must have the same
/// routing.
decode_loop::group decode_loop::gather(std::span<task* const> tasks, std::size_t most, int max_tokens_each) {
  std::vector<task*> ready(tasks.begin(), tasks.end());
  std::ranges::stable_sort(ready, {}, &task::last_step);
  group next;
  for (task* each : ready) {
    if (each->in_flight || next.tasks.size() == most) continue;
    if (!next.tasks.empty() && !same_routing(each->request().routing, next.tasks.front()->request().routing))
      continue;
    // The draft layer runs to the same depth for every window of a group, so reserve the full depth even for
    // a task that is about to end.
    const int furthest = std::min(each->seq->length + max_tokens_each, runner_.model().context);
    if (!each->seq->reserve(furthest)) continue;
    next.tasks.push_back(each);
    next.windows.push_back({each->seq.get(), each->output.text(), &each->repetitions,
                            std::min(max_tokens_each, each->output.tokens_left())});
  }
  return next;
}

void decode_loop::launch(group& next) {
  const std::optional<routing::tunable>& routing = next.tasks.front()->request().routing;
  for (task* each : next.tasks) {
    each->in_flight = true;
    each->last_step = ++launched_;
  }
  if (next.overlaps) {
    const bool forced = runner_.options().pipeline_windows == pipelining::on;
    drafter_.propose(next.windows, max_window_rows, forced ? 0 : overlap_threshold, routing);
  } else {
    drafter_.propose(next.windows, runner_.plan().step_rows, costs_[next.tasks.size()].draft_threshold(),
                     routing);
  }
  const double seconds = next.watch.seconds();
  totals_.draft_seconds += seconds;
  for (task* each : next.tasks) each->result.timings.draft_seconds += seconds;

  std::vector<sequence_window> windows;
  windows.reserve(next.windows.size());
  for (const proposal& each : next.windows) windows.push_back({each.owner, each.tokens});
  const std::span<const token_id> lone = windows.front().tokens;
  if (!next.overlaps || lone.size() == 1) return pipeline_.launch(windows, routing);
  next.first_half = ceil_div(static_cast<int>(lone.size()), 2);
  windows.front().tokens = lone.first(next.first_half);
  pipeline_.launch(windows, routing, lone[next.first_half]);
  pipeline_.launch_early({windows.front().owner, lone.subspan(next.first_half)}, routing);
  totals_.windows_early += 1;
}

int decode_loop::verify(task& owner, std::span<const token_id> window_tokens, int first_result) {
  job_output& output = owner.output;
  int kept = 0;
  do {
    output.extend(runner_.last().output(), first_result + kept++);
  } while (kept < std::ssize(window_tokens) && !output.ended() &&
           output.text().back() == window_tokens[kept]);
  pipeline_.commit(*owner.seq, first_result, kept);
  return kept;
}

int decode_loop::verify_halves(group& finished) {
  task& owner = *finished.tasks.front();
  const std::span<const token_id> window_tokens = finished.windows.front().tokens;
  const int kept = verify(owner, window_tokens.first(finished.first_half), 0);
  if (kept < finished.first_half || owner.output.ended() ||
      owner.output.text().back() != window_tokens[kept]) {
    pipeline_.discard_early();
    totals_.windows_discarded += 1;
    return kept;
  }
  pipeline_.finish_oldest();
  return kept + verify(owner, window_tokens.subspan(kept), 0);
}

void decode_loop::finish_oldest() {
  group& finished = running_.front();
  pipeline_.finish_oldest();
  const engine_counters counters = runner_.take_counters();
  totals_.experts += counters;
  totals_.windows += 1;
  int verified = 0;
  int tokens = 0;
  for (std::size_t index = 0; index < finished.tasks.size(); ++index) {
    task& owner = *finished.tasks[index];
    const proposal& window = finished.windows[index];
    const int kept =
        finished.first_half > 0 ? verify_halves(finished) : verify(owner, window.tokens, verified);
    if (!owner.output.ended()) drafter::observe(window, owner.output.text().last(kept));
    owner.in_flight = false;
    owner.result.counters += counters;
    generation_timings& timings = owner.result.timings;
    timings.windows += 1;
    timings.decoded_tokens += kept;
    timings.drafted += static_cast<int>(window.probabilities.size());
    timings.accepted += kept - 1;
    verified += static_cast<int>(window.tokens.size());
    tokens += kept;
  }
  totals_.new_tokens += tokens;
  totals_.drafted += verified - finished.tasks.size();
  totals_.accepted += tokens - finished.tasks.size();
  const double seconds = finished.watch.seconds();
  if (!finished.overlaps) costs_[finished.tasks.size()].observe(verified, seconds, tokens);
  if (finished.tasks.size() == 1) overlap_choice_.observe(finished.overlaps, tokens, seconds);
  running_.pop_front();
}

bool decode_loop::step(std::span<task* const> tasks) {
  const engine_plan& plan = runner_.plan();
  // Per-request routing may need a new CUDA graph, and a graph cannot be captured while a step is running.
  const bool has_own_routing =
      std::ranges::any_of(tasks, [](const task* each) { return each->request().routing.has_value(); });
  if (has_own_routing) drain();
  const std::size_t groups = has_own_routing || plan.shares_a_card ? 1 : plan.stages.size();
  const std::size_t most = std::min<std::size_t>(ceil_div(tasks.size(), groups), plan.step_sequences());
  while (running_.size() < groups) {
    const bool ahead = !has_own_routing && may_overlap(tasks.size()) && running_.empty() &&
                       (runner_.options().pipeline_windows == pipelining::on || overlap_choice_.next());
    group next =
        gather(tasks, most, ahead ? std::min(2 * plan.window_rows, max_window_rows) : plan.window_rows);
    if (next.tasks.empty()) break;
    next.overlaps = ahead;
    launch(running_.emplace_back(std::move(next)));
  }
  if (running_.empty()) return false;
  finish_oldest();
  return true;
}

void decode_loop::drain() {
  while (!running_.empty()) finish_oldest();
  pipeline_.drain();
}

void decode_loop::abandon() {
  running_.clear();
  pipeline_.abandon();
}

}  // namespace strata::detail
