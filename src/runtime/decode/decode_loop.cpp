#include "strata/runtime/decode/decode_loop.hpp"

#include <algorithm>

#include "strata/routing/comparison.hpp"

namespace strata::detail {
namespace {

/// A row that goes ahead uses a stage that would be idle, so it need promise little.
constexpr double overlap_price = 0.15;

}  // namespace

bool throughput_choice::next() {
  constexpr int trials = 8;
  constexpr int exploration_period = 16;
  if (++choices_ <= trials) return choices_ % 2 == 1;
  const bool pays = tokens_[1] * seconds_[0] > tokens_[0] * seconds_[1];
  return pays != (choices_ % exploration_period == 0);
}

void throughput_choice::observe(bool way, int tokens, double seconds) {
  constexpr double fading = 0.95;
  const std::size_t index = way ? 1 : 0;
  tokens_[index] = tokens_[index] * fading + tokens;
  seconds_[index] = seconds_[index] * fading + seconds;
}

decode_loop::decode_loop(model_runner& runner, work_totals& totals)
    : runner_(runner),
      totals_(totals),
      steps_(runner),
      drafter_(runner, steps_),
      costs_(runner.plan().step_sequences() + 1) {}

bool decode_loop::may_overlap(std::size_t tasks) const {
  const pipelining wish = runner_.options().pipeline_windows;
  return tasks == 1 && runner_.stages().size() > 1 && runner_.plan().window_rows > 1 &&
         (wish == pipelining::on || (wish == pipelining::automatic && !runner_.plan().shares_a_card));
}

/// Takes those that have waited longest, as long as they route alike.
decode_loop::group decode_loop::gather(std::span<task* const> tasks, std::size_t most, int rows_each) {
  std::vector<task*> ready(tasks.begin(), tasks.end());
  std::ranges::stable_sort(ready, {}, &task::last_step);
  group next;
  for (task* each : ready) {
    if (each->in_flight || next.tasks.size() == most) continue;
    if (!next.tasks.empty() && !same_routing(each->request().routing, next.tasks.front()->request().routing))
      continue;
    // All windows of a group are guessed to the same depth.
    const int furthest = std::min(each->text->length + rows_each, runner_.model().context);
    if (!each->text->reserve(furthest)) continue;
    next.tasks.push_back(each);
    next.windows.push_back({each->text.get(), each->output.text(), &each->repetitions,
                            std::min(rows_each, each->output.left())});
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
    drafter_.propose(next.windows, max_window_rows, forced ? 0 : overlap_price, routing);
  } else {
    drafter_.propose(next.windows, runner_.plan().step_rows, costs_[next.tasks.size()].row_price(), routing);
  }
  const double seconds = next.watch.seconds();
  totals_.draft_seconds += seconds;
  for (task* each : next.tasks) each->result.timings.draft_seconds += seconds;

  std::vector<window_of> windows;
  windows.reserve(next.windows.size());
  for (const proposal& each : next.windows) windows.push_back({each.owner, each.tokens});
  const std::span<const token_id> lone = windows.front().tokens;
  if (!next.overlaps || lone.size() == 1) return steps_.launch(windows, routing);
  next.first_rows = ceil_div(static_cast<int>(lone.size()), 2);
  windows.front().tokens = lone.first(next.first_rows);
  steps_.launch(windows, routing, lone[next.first_rows]);
  steps_.launch_early({windows.front().owner, lone.subspan(next.first_rows)}, routing);
  totals_.windows_early += 1;
}

int decode_loop::verify(task& owner, std::span<const token_id> rows, int first_result) {
  job_output& output = owner.output;
  int kept = 0;
  do {
    output.extend(runner_.last().output(), first_result + kept++);
  } while (kept < std::ssize(rows) && !output.ended() && output.text().back() == rows[kept]);
  steps_.commit(*owner.text, first_result, kept);
  return kept;
}

int decode_loop::verify_halves(group& landed) {
  task& owner = *landed.tasks.front();
  const std::span<const token_id> rows = landed.windows.front().tokens;
  const int kept = verify(owner, rows.first(landed.first_rows), 0);
  if (kept < landed.first_rows || owner.output.ended() || owner.output.text().back() != rows[kept]) {
    steps_.take_back();
    totals_.windows_taken_back += 1;
    return kept;
  }
  steps_.land();
  return kept + verify(owner, rows.subspan(kept), 0);
}

void decode_loop::land() {
  group& landed = flying_.front();
  steps_.land();
  const engine_counters counters = runner_.take_counters();
  totals_.experts += counters;
  totals_.windows += 1;
  int rows = 0;
  int tokens = 0;
  for (std::size_t index = 0; index < landed.tasks.size(); ++index) {
    task& owner = *landed.tasks[index];
    const proposal& window = landed.windows[index];
    const int kept = landed.first_rows > 0 ? verify_halves(landed) : verify(owner, window.tokens, rows);
    if (!owner.output.ended()) drafter::observe(window, owner.output.text().last(kept));
    owner.in_flight = false;
    owner.result.counters += counters;
    generation_timings& timings = owner.result.timings;
    timings.windows += 1;
    timings.decoded_tokens += kept;
    timings.drafted += static_cast<int>(window.promises.size());
    timings.accepted += kept - 1;
    rows += static_cast<int>(window.tokens.size());
    tokens += kept;
  }
  totals_.new_tokens += tokens;
  totals_.drafted += rows - landed.tasks.size();
  totals_.accepted += tokens - landed.tasks.size();
  const double seconds = landed.watch.seconds();
  if (!landed.overlaps) costs_[landed.tasks.size()].observe(rows, seconds, tokens);
  if (landed.tasks.size() == 1) overlap_choice_.observe(landed.overlaps, tokens, seconds);
  flying_.pop_front();
}

bool decode_loop::step(std::span<task* const> tasks) {
  const engine_plan& plan = runner_.plan();
  // A request's own routing may have to be recorded, which no running step may see.
  const bool steered =
      std::ranges::any_of(tasks, [](const task* each) { return each->request().routing.has_value(); });
  if (steered) rest();
  const std::size_t groups = steered || plan.shares_a_card ? 1 : plan.stages.size();
  const std::size_t most = std::min<std::size_t>(ceil_div(tasks.size(), groups), plan.step_sequences());
  while (flying_.size() < groups) {
    const bool ahead = !steered && may_overlap(tasks.size()) && flying_.empty() &&
                       (runner_.options().pipeline_windows == pipelining::on || overlap_choice_.next());
    group next =
        gather(tasks, most, ahead ? std::min(2 * plan.window_rows, max_window_rows) : plan.window_rows);
    if (next.tasks.empty()) break;
    next.overlaps = ahead;
    launch(flying_.emplace_back(std::move(next)));
  }
  if (flying_.empty()) return false;
  land();
  return true;
}

void decode_loop::rest() {
  while (!flying_.empty()) land();
  steps_.rest();
}

void decode_loop::abandon() {
  flying_.clear();
  steps_.abandon();
}

}  // namespace strata::detail
