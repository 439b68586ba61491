// bench: times prefill and decode, and prints the figures as a table or as JSON.

#include <fmt/core.h>

#include <algorithm>

#include "commands.hpp"
#include "common/find_model.hpp"
#include "output.hpp"
#include "strata/bench/concurrency.hpp"
#include "strata/bench/timing.hpp"
#include "strata/core/error.hpp"
#include "strata/core/parse.hpp"
#include "strata/runtime/model_runner.hpp"

namespace strata::app {
namespace {

namespace bench = detail::bench;

json as_json(const bench::workload& work, const bench::workload_result& result,
             const bench::workload_summary& s) {
  json runs = json::array();
  for (const generation& run : result.runs)
    runs.push_back({{"timings", json_of(run.timings)}, {"experts", json_of(run.counters)}});
  return {{"workload", work.name},
          {"first_token_seconds", s.first_token_seconds},
          {"prompt_per_second", s.prompt_per_second},
          {"prompt_pcie_seconds", s.prompt_pcie_seconds},
          {"decode_per_second", s.decode_per_second},
          {"decode_ceiling_per_second", s.decode_ceiling_per_second},
          {"cache_share", s.cache_share},
          {"prefetched_share", s.prefetched_share},
          {"pcie_share", s.pcie_share},
          {"cpu_share", s.cpu_share},
          {"accepted_share", s.accepted_share},
          {"tokens_per_window", s.tokens_per_window},
          {"window_ms", s.window_ms},
          {"draft_ms", s.draft_ms},
          {"cpu_experts_ms", s.cpu_experts_ms},
          {"prompt_drive_bytes", s.prompt_drive_bytes},
          {"decode_drive_bytes_per_token", s.decode_drive_bytes_per_token},
          {"drive_ms", s.drive_ms},
          {"timed_out_steps", s.timed_out_steps},
          {"right", or_null(result.correct)},
          {"runs", std::move(runs)}};
}

std::string_view verdict_of(std::optional<bool> correct) {
  return !correct ? "unchecked" : *correct ? "right" : "WRONG";
}

void print_heading(const detail::bandwidths& rates) {
  print(fmt::format("Measured bandwidth in GB/s: device {:.0f}, PCIe {:.1f}, RAM {:.1f}\n",
                    rates.device / 1e9, rates.pcie / 1e9, rates.host / 1e9));
  print("         ------- prefill ------ -- decode --- ----- experts served by ----- -- drafts ---");
  print(" ---- ms a step -----\n");
  print("workload    tok/s  TTFT s PCIe s  tok/s  limit  cache prefetch  PCIe    CPU accept tok/step");
  print("   all  draft    CPU  reply\n");
}

void print_row(std::string_view name, const bench::workload_summary& s, std::optional<bool> correct) {
  print(
      fmt::format("{:8} {:8.0f} {:7.2f} {:6.2f} {:6.1f} {:6.0f} {:5.1f}% {:6.1f}% {:5.1f}% {:5.1f}% {:5.0f}% "
                  "{:7.2f} {:6.2f} {:6.2f} {:6.2f}  {}\n",
                  name, s.prompt_per_second, s.first_token_seconds, s.prompt_pcie_seconds,
                  s.decode_per_second, s.decode_ceiling_per_second, 100 * s.cache_share,
                  100 * s.prefetched_share, 100 * s.pcie_share, 100 * s.cpu_share, 100 * s.accepted_share,
                  s.tokens_per_window, s.window_ms, s.draft_ms, s.cpu_experts_ms, verdict_of(correct)));
  if (s.prompt_drive_bytes + s.decode_drive_bytes_per_token > 0)
    print(fmt::format(
        "    disk reads: {:.2f} GB in prefill; {:.1f} MB a token and {:.2f} ms a step in decode\n",
        s.prompt_drive_bytes / 1e9, s.decode_drive_bytes_per_token / 1e6, s.drive_ms));
  if (s.timed_out_steps > 0)
    print(fmt::format("    {} steps timed out, and were run again; try --steps segmented\n",
                      s.timed_out_steps));
}

/// Returns the figures as JSON, and prints them as text unless --json was given. So does `time_clients`.
json time_workload(const arguments& args, any_engine& engine, const bench::workload& work,
                   const detail::machine_survey& survey) {
  bench::workload_result result;
  const auto run = [&] { result = bench::run_workload(engine, work, args.new_tokens); };
  json profile;
  if (args.profile) {
    for (const auto& [name, seconds] : engine.detail_runner().last().profile(run)) profile[name] = seconds;
  } else {
    run();
  }
  const bench::workload_summary summary = bench::summarise(result.runs, survey);
  json figures = as_json(work, result, summary);
  if (!profile.is_null()) figures["profile_seconds"] = profile;
  if (args.json) return figures;
  print_row(work.name, summary, result.correct);
  for (const auto& [name, seconds] : profile.items())
    print(fmt::format("    {:24} {:9.1f} ms\n", name, 1e3 * seconds.get<double>()));
  return figures;
}

json time_clients(const arguments& args, any_engine& engine, bench::prompt_source& source) {
  const auto s = bench::run_concurrently(engine, source.clients(args.clients), args.new_tokens);
  if (!args.json)
    print(fmt::format("{} clients: {:.1f} tokens/s in all, {:.2f} a step each; longest TTFT {:.2f} s; {}\n",
                      args.clients, s.decode_per_second, s.tokens_per_window, s.first_token_seconds,
                      verdict_of(s.correct)));
  return {{"workload", fmt::format("{} clients", args.clients)},
          {"right", or_null(s.correct)},
          {"first_token_seconds", s.first_token_seconds},
          {"decode_per_second", s.decode_per_second},
          {"tokens_per_window", s.tokens_per_window}};
}

}  // namespace

void run_bench(const arguments& args) {
  found_model model = find_model(args.model, args.engine);
  bench::prompt_source source(model, args.prompts);
  std::vector<bench::workload> workloads;
  for (const std::string_view name : detail::split(args.workloads, ','))
    workloads.push_back(source.workload_named(name, args.repeats));
  fit_context(model, workloads, args.new_tokens);

  const detail::machine_survey survey = detail::survey_machine(model.path, model.options);
  any_engine engine = model.load();
  bench::run_workload(engine, {.prompts = {source.warm_up()}}, args.new_tokens);
  if (!args.json) print_heading(survey.rates);
  json results = json::array();
  for (const bench::workload& work : workloads) results.push_back(time_workload(args, engine, work, survey));
  if (args.clients > 1) results.push_back(time_clients(args, engine, source));
  if (args.json)
    print_json({{"engine", engine.summary()},
                {"bytes_per_second",
                 {{"device", survey.rates.device}, {"pcie", survey.rates.pcie}, {"ram", survey.rates.host}}},
                {"workloads", results}});
  if (std::ranges::any_of(results, [](const json& summary) { return summary["right"] == false; }))
    throw error("a reply differs from the expected one; unless routing is lossy, report this as a bug");
}

}  // namespace strata::app
