#include "strata/bench/timing.hpp"

#include <algorithm>

#include "strata/runtime/schedule/scheduler.hpp"

namespace strata::detail::bench {
namespace {

/// Generates a reply to `prompt`, as the next turn after `history`, and appends both to `history`.
generation run_turn(any_engine& engine, const bench_prompt& prompt, int new_tokens,
                    std::vector<token_id>& history) {
  if (history.empty())
    engine.detail_scheduler().forget();  // Keeps an earlier run's prefix from being reused.
  history.insert(history.end(), prompt.tokens.begin(), prompt.tokens.end());
  generation run = engine.generate({.prompt = history, .max_new_tokens = new_tokens});
  history.insert(history.end(), run.tokens.begin(), run.tokens.end());
  return run;
}

}  // namespace

workload_result run_workload(any_engine& engine, const workload& work, int new_tokens) {
  std::vector<token_id> history;
  if (!work.opening.tokens.empty()) run_turn(engine, work.opening, new_tokens, history);
  workload_result result;
  for (const bench_prompt& prompt : work.prompts) {
    if (work.opening.tokens.empty()) history.clear();
    const generation& run = result.runs.emplace_back(run_turn(engine, prompt, new_tokens, history));
    if (const auto correct = prompt.check_reply(run.tokens))
      result.correct = *correct && result.correct.value_or(true);
  }
  return result;
}

workload_summary summarise(std::span<const generation> runs, const machine_survey& survey) {
  const auto median = [&](const std::function<double(const generation&)>& figure) {
    std::vector<double> values;
    values.reserve(runs.size());
    for (const generation& run : runs) values.push_back(figure(run));
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
  };
  const auto share = [&](std::uint64_t pick_counts::* part) {
    return median([&](auto& g) { return ratio(g.counters.decode.*part, g.counters.decode.total()); });
  };
  const double hit_rate = survey.plan.experts > 0 ? share(&pick_counts::cache) : 1;
  workload_summary summary{
      .first_token_seconds = median([](auto& g) { return g.timings.prompt_seconds; }),
      .prompt_per_second =
          median([](auto& g) { return ratio(g.timings.prompt_tokens, g.timings.prompt_seconds); }),
      .prompt_pcie_seconds = median([&](auto& g) {
        return ratio(g.counters.prompt.pcie_bytes + g.counters.prompt.fill_bytes, survey.rates.pcie);
      }),
      .decode_per_second =
          median([](auto& g) { return ratio(g.timings.decoded_tokens, g.timings.decode_seconds); }),
      .decode_ceiling_per_second = 1 / decode_floor_seconds(survey, hit_rate),
      .cache_share = hit_rate,
      .prefetched_share = share(&pick_counts::prefetched),
      .pcie_share = share(&pick_counts::pcie),
      .cpu_share = share(&pick_counts::cpu),
      .accepted_share = median([](auto& g) { return ratio(g.timings.accepted, g.timings.drafted); }),
      .tokens_per_window = median([](auto& g) { return ratio(g.timings.decoded_tokens, g.timings.windows); }),
      .window_ms = median([](auto& g) { return ratio(1e3 * g.timings.decode_seconds, g.timings.windows); }),
      .draft_ms = median([](auto& g) { return ratio(1e3 * g.timings.draft_seconds, g.timings.windows); }),
      .cpu_experts_ms =
          median([](auto& g) { return ratio(1e3 * g.counters.decode.cpu_seconds, g.timings.windows); }),
      .drive_ms =
          median([](auto& g) { return ratio(1e3 * g.counters.decode.drive_seconds, g.timings.windows); }),
      .prompt_drive_bytes =
          median([](auto& g) { return static_cast<double>(g.counters.prompt.drive_bytes); }),
      .decode_drive_bytes_per_token =
          median([](auto& g) { return ratio(g.counters.decode.drive_bytes, g.timings.decoded_tokens); })};
  for (const generation& run : runs) summary.timed_out_steps += run.counters.timed_out_steps;
  return summary;
}

}  // namespace strata::detail::bench
