// The commands that load nothing: inspect, pull and plan.

#include <fmt/core.h>

#include <map>

#include "commands.hpp"
#include "common/console.hpp"
#include "common/model_setup.hpp"
#include "hub/resolve.hpp"
#include "output.hpp"
#include "strata/core/sizes.hpp"
#include "strata/generate/forecast.hpp"

namespace strata::app {
namespace {

using detail::format_bytes;

/// A long array or text stands as its length.
json json_of(const detail::metadata_value& value) {
  return std::visit(
      []<class T>(const T& held) -> json {
        if constexpr (std::is_same_v<T, std::string>) {
          if (held.size() > 200) return {{"length", held.size()}};
        } else if constexpr (!std::is_arithmetic_v<T>) {
          if (held.size() > 64) return {{"length", held.size()}};
        }
        return held;
      },
      value);
}

json describe(const detail::model_file& model, bool list_tensors) {
  json result{{"shards", json::array()}, {"metadata", json::object()}, {"formats", json::object()}};
  for (int shard = 0; shard < model.shard_count(); ++shard)
    result["shards"].push_back(
        {{"path", model.shard(shard).path().string()}, {"bytes", model.shard(shard).size()}});
  for (const auto& [key, value] : model.keys().all()) result["metadata"][key] = json_of(value);

  std::map<std::string_view, std::pair<int, std::uint64_t>> formats;
  for (const detail::tensor_info& tensor : model.tensors()) {
    auto& [count, bytes] = formats[name_of(tensor.format)];
    count += 1;
    bytes += tensor.bytes;
    if (list_tensors)
      result["tensors"].push_back({{"name", tensor.name},
                                   {"format", name_of(tensor.format)},
                                   {"shape", tensor.shape},
                                   {"shard", tensor.shard}});
  }
  for (const auto& [name, totals] : formats)
    result["formats"][std::string(name)] = {{"tensors", totals.first}, {"bytes", totals.second}};
  return result;
}

/// As JSON spells it, less the quotes, so that a file's text cannot steer the terminal.
std::string shown(const json& value) {
  const std::string text = value.dump(-1, ' ', false, json::error_handler_t::replace);
  return value.is_string() ? text.substr(1, text.size() - 2) : text;
}

}  // namespace

void run_inspect(const arguments& args) {
  const json result = describe(detail::model_file::open(detail::resolve_model(args.model, progress_bar())),
                               args.list_tensors);
  if (args.json) return print_json(result);
  std::string text;
  for (const json& shard : result["shards"])
    text += fmt::format("{}  {}\n", shown(shard["path"]), format_bytes(shard["bytes"]));
  text += '\n';
  for (const auto& [key, value] : result["metadata"].items())
    text += fmt::format("{:48} {}\n", shown(key), shown(value));
  text += '\n';
  for (const auto& [name, totals] : result["formats"].items())
    text += fmt::format("{:8} {:>5} tensors {:>10}\n", name, shown(totals["tensors"]),
                        format_bytes(totals["bytes"]));
  for (const json& tensor : result.value("tensors", json::array()))
    text += fmt::format("{:48} {:8} {}\n", shown(tensor["name"]), shown(tensor["format"]),
                        shown(tensor["shape"]));
  print(text);
}

void run_pull(const arguments& args) {
  const std::string path = detail::pull_model(args.model, progress_bar()).string();
  if (args.json) return print_json({{"path", path}});
  print(path + '\n');
}

void run_plan(const arguments& args) {
  const found_model found(args.model, args.engine);
  const detail::machine_survey survey = detail::survey_machine(found.path, found.options);
  const auto& [plan, rates] = survey;
  const detail::model_description& model = plan.model;
  const double hit_rate = detail::expected_hit_rate(plan);
  const double ceiling = 1 / detail::decode_floor_seconds(survey, hit_rate);
  const std::uint64_t resident_bytes = plan.supply.ram_bytes;
  json stages = json::array();
  for (const detail::stage_plan& stage : plan.stages)
    stages.push_back({{"device", stage.memory.device.name},
                      {"first_layer", stage.model.first_layer},
                      {"layers", stage.model.layers.size()},
                      {"cache_slots", stage.memory.slots},
                      {"bytes", stage.memory.device_bytes()}});
  if (args.json)
    return print_json(
        {{"device", plan.device.name},
         {"threads", plan.device.threads},
         {"isa", strata::name_of(plan.device.isa)},
         {"context", model.context},
         {"batch", plan.batch},
         {"stages", stages},
         {"storage", detail::name_of(plan.supply.storage)},
         {"storage_reason", plan.supply.reason},
         {"experts", plan.experts},
         {"cache_slots", plan.slots},
         {"bytes",
          {{"device", plan.device_bytes()},
           {"driver", plan.device.overhead_bytes},
           {"dense", plan.dense_bytes},
           {"step", plan.step_bytes},
           {"arena", plan.arena_bytes},
           {"cache", plan.cache_bytes},
           {"kv", plan.kv_bytes},
           {"experts", plan.expert_bytes},
           {"resident", resident_bytes},
           {"pinned", plan.pinned_bytes},
           {"available_ram", plan.supply.available_ram}}},
         {"bytes_per_second", {{"device", rates.device}, {"pcie", rates.link}, {"ram", rates.host}}},
         {"expected_hit_rate", hit_rate},
         {"decode_ceiling_per_second", ceiling}});

  std::string text = summary_of(plan) + "\n\n";
  const auto row = [&](std::string_view what, std::uint64_t bytes) {
    text += fmt::format("  {:<44}{:>10}\n", what, format_bytes(bytes));
  };
  for (const detail::stage_plan& stage : plan.stages) {
    const detail::memory_plan& own = stage.memory;
    text += own.device.is_host ? "RAM" : "VRAM";
    if (plan.stages.size() > 1)
      text += fmt::format(" for {} layers from {}", stage.model.layers.size(), stage.model.first_layer);
    text += '\n';
    if (!own.device.is_host) row("driver", own.device.overhead_bytes);
    row("dense weights", own.dense_bytes);
    row("step buffers", own.step_bytes);
    row("arena, shared with prompts, holding up to", own.arena_bytes);
    row("  expert cache", own.cache_bytes);
    row("  conversations' state, keys and values", own.pool_bytes);
  }
  if (!plan.device.is_host || plan.stages.size() > 1) text += "RAM\n";
  row(fmt::format("experts, of {} in all", format_bytes(plan.expert_bytes)), resident_bytes);
  row("exchange buffers", plan.pinned_bytes);
  row("available", plan.supply.available_ram);
  text += fmt::format("\nMeasured: RAM {:.0f} GB/s", rates.host / 1e9);
  if (!plan.device.is_host)
    text += fmt::format(", PCIe {:.0f} GB/s, VRAM {:.0f} GB/s; expect {:.0f}% cache hits", rates.link / 1e9,
                        rates.device / 1e9, 100 * hit_rate);
  print(text + fmt::format(".\nThat allows at most {:.0f} tokens a second without drafts; expect a half to "
                           "two thirds of it.\n",
                           ceiling));
}

}  // namespace strata::app
