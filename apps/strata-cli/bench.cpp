#include <fmt/core.h>

#include <algorithm>

#include "commands.hpp"
#include "common/find_model.hpp"
#include "company.hpp"
#include "output.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/runtime/plan/speed_model.hpp"
#include "strata/runtime/schedule/scheduler.hpp"
#include "workloads.hpp"

namespace strata::app {
namespace {

struct timed_run {
  generation result;
  std::optional<bool> right;
};

/// Runs a prompt after `history`, and adds both it and its reply to that.
timed_run run_prompt(any_engine& engine, const bench_prompt& prompt, int new_tokens,
                     std::vector<token_id>& history) {
  if (history.empty()) engine.detail_scheduler().forget();
  history.insert(history.end(), prompt.tokens.begin(), prompt.tokens.end());
  timed_run run{engine.generate({.prompt = history, .max_new_tokens = new_tokens}), std::nullopt};
  const std::vector<token_id>& reply = run.result.tokens;
  history.insert(history.end(), reply.begin(), reply.end());
  run.right = prompt.check_reply(reply);
  return run;
}

std::vector<timed_run> run_workload(any_engine& engine, const workload& work, int new_tokens) {
  std::vector<token_id> history;
  if (!work.opening.tokens.empty()) run_prompt(engine, work.opening, new_tokens, history);
  std::vector<timed_run> runs;
  for (const bench_prompt& prompt : work.prompts) {
    if (work.opening.tokens.empty()) history.clear();
    runs.push_back(run_prompt(engine, prompt, new_tokens, history));
  }
  return runs;
}

json summarise(const workload& work, const std::vector<timed_run>& runs,
               const detail::machine_survey& survey) {
  const auto median = [&](const std::function<double(const generation&)>& figure) {
    std::vector<double> values;
    values.reserve(runs.size());
    for (const timed_run& run : runs) values.push_back(figure(run.result));
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
  };
  const auto ratio = [](auto part, auto whole) {
    return per_second(static_cast<double>(part), static_cast<double>(whole));
  };
  const auto share = [&](std::uint64_t pick_counts::* part) {
    return median([&](auto& g) { return ratio(g.counters.decode.*part, g.counters.decode.total()); });
  };
  const double hit_rate = survey.plan.experts > 0 ? share(&pick_counts::cache) : 1;
  const auto transfer_seconds = [&](const generation& g) {
    return ratio(g.counters.prompt.pcie_bytes + g.counters.prompt.fill_bytes, survey.rates.pcie);
  };

  std::uint64_t timed_out_steps = 0;
  for (const timed_run& run : runs) timed_out_steps += run.result.counters.timed_out_steps;

  json summary{
      {"workload", work.name},
      {"first_token_seconds", median([](auto& g) { return g.timings.prompt_seconds; })},
      {"prompt_per_second",
       median([&](auto& g) { return ratio(g.timings.prompt_tokens, g.timings.prompt_seconds); })},
      {"prompt_pcie_seconds", median(transfer_seconds)},
      {"decode_per_second",
       median([&](auto& g) { return ratio(g.timings.decoded_tokens, g.timings.decode_seconds); })},
      {"decode_ceiling_per_second", 1 / detail::decode_floor_seconds(survey, hit_rate)},
      {"cache_share", hit_rate},
      {"prefetched_share", share(&pick_counts::prefetched)},
      {"pcie_share", share(&pick_counts::pcie)},
      {"cpu_share", share(&pick_counts::cpu)},
      {"accepted_share", median([&](auto& g) { return ratio(g.timings.accepted, g.timings.drafted); })},
      {"tokens_per_window",
       median([&](auto& g) { return ratio(g.timings.decoded_tokens, g.timings.windows); })},
      {"window_ms",
       median([&](auto& g) { return ratio(1e3 * g.timings.decode_seconds, g.timings.windows); })},
      {"draft_ms", median([&](auto& g) { return ratio(1e3 * g.timings.draft_seconds, g.timings.windows); })},
      {"cpu_experts_ms",
       median([&](auto& g) { return ratio(1e3 * g.counters.decode.cpu_seconds, g.timings.windows); })},
      {"prompt_drive_bytes",
       median([](auto& g) { return static_cast<double>(g.counters.prompt.drive_bytes); })},
      {"decode_drive_bytes_per_token",
       median([&](auto& g) { return ratio(g.counters.decode.drive_bytes, g.timings.decoded_tokens); })},
      {"drive_ms",
       median([&](auto& g) { return ratio(1e3 * g.counters.decode.drive_seconds, g.timings.windows); })},
      {"timed_out_steps", timed_out_steps},
      {"right", nullptr},
      {"runs", json::array()}};
  for (const timed_run& run : runs) {
    if (run.right) summary["right"] = *run.right && summary["right"] != false;
    summary["runs"].push_back(
        {{"timings", json_of(run.result.timings)}, {"experts", json_of(run.result.counters)}});
  }
  return summary;
}

void print_heading(const detail::bandwidths& rates) {
  print(fmt::format("Measured in GB/s: device {:.0f}, PCIe {:.1f}, RAM {:.1f}\n", rates.device / 1e9,
                    rates.pcie / 1e9, rates.host / 1e9));
  print(
      "         ------- prompt -------  -- decode --  ---- picks served by -----  -- drafts --  ---- ms a "
      "window "
      "----\n"
      "workload tokens/s first s PCIe s  tok/s  limit  cache  ahead   PCIe    CPU  kept  tokens    all  "
      "drafts    "
      "CPU  text\n");
}

void print_row(const json& summary) {
  const auto at = [&](const char* key) { return summary[key].get<double>(); };
  const json& right = summary["right"];
  print(
      fmt::format("{:8} {:8.0f} {:7.2f} {:6.2f} {:6.1f} {:6.0f} {:5.1f}% {:5.1f}% {:5.1f}% {:5.1f}% {:4.0f}% "
                  "{:7.2f} {:6.2f} "
                  "{:7.2f} {:6.2f}  {}\n",
                  summary["workload"].get<std::string>(), at("prompt_per_second"), at("first_token_seconds"),
                  at("prompt_pcie_seconds"), at("decode_per_second"), at("decode_ceiling_per_second"),
                  100 * at("cache_share"), 100 * at("prefetched_share"), 100 * at("pcie_share"),
                  100 * at("cpu_share"), 100 * at("accepted_share"), at("tokens_per_window"), at("window_ms"),
                  at("draft_ms"), at("cpu_experts_ms"),
                  right.is_null() ? ""
                  : right == true ? "right"
                                  : "WRONG"));
  if (at("prompt_drive_bytes") + at("decode_drive_bytes_per_token") > 0)
    print(fmt::format(
        "    the drive: {:.2f} GB for the prompt; {:.1f} MB a token and {:.2f} ms a window in decode\n",
        at("prompt_drive_bytes") / 1e9, at("decode_drive_bytes_per_token") / 1e6, at("drive_ms")));
  if (at("timed_out_steps") > 0)
    print(fmt::format("    {:.0f} steps timed out, and were done again; try --steps segmented\n",
                      at("timed_out_steps")));
  const json profile = summary.value("profile_seconds", json::object());
  for (const auto& [name, seconds] : profile.items())
    print(fmt::format("    {:24} {:9.1f} ms\n", name, 1e3 * seconds.get<double>()));
}

}  // namespace

void run_bench(const arguments& args) {
  found_model model = find_model(args.model, args.engine);
  const auto beside = model.description.files.front()->shard(0).path().parent_path() / "prompts";
  prompt_source source(args.prompts.empty() ? beside : std::filesystem::path(args.prompts),
                       tokenizer(model.keys()));
  std::vector<workload> workloads;
  std::int64_t context = 0;
  for (const std::string_view name : detail::split(args.workloads, ',')) {
    const workload& work = workloads.emplace_back(source.workload_named(name, args.repeats));
    context = std::max(context, work.context(args.new_tokens));
  }
  model.make_room_for(context);
  if (context > model.description.context)
    detail::fail<usage_error>(
        "the workloads need a context of {}, not {}; shorten them or raise --max-context", context,
        model.description.context);

  const detail::machine_survey survey = detail::survey_machine(model.path, model.options);
  any_engine engine = model.load();
  run_workload(engine, {.prompts = {source.warm_up()}}, args.new_tokens);
  if (!args.json) print_heading(survey.rates);
  json results = json::array();
  for (const workload& work : workloads) {
    json& summary = results.emplace_back();
    const auto run = [&] { summary = summarise(work, run_workload(engine, work, args.new_tokens), survey); };
    if (args.profile) {
      for (const auto& [name, seconds] : engine.detail_runner().last().profile(run))
        summary["profile_seconds"][name] = seconds;
    } else {
      run();
    }
    if (!args.json) print_row(summary);
  }
  if (args.clients > 1) {
    const json& summary =
        results.emplace_back(run_concurrently(engine, source.clients(args.clients), args.new_tokens));
    if (!args.json) print(describe_concurrency(summary));
  }
  if (args.json)
    print_json({{"engine", summary_of(engine.detail_runner().plan())},
                {"bytes_per_second",
                 {{"device", survey.rates.device}, {"pcie", survey.rates.pcie}, {"ram", survey.rates.host}}},
                {"workloads", results}});
  if (std::ranges::any_of(results, [](const json& summary) { return summary["right"] == false; }))
    throw error("a reply differs from the stand-in's; unless routing is lossy, report this as a bug");
}

}  // namespace strata::app
