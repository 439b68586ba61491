// plan: prints a model's memory plan on this PC and the speed to expect, without loading its weights.

#include <fmt/core.h>

#include "commands.hpp"
#include "common/find_model.hpp"
#include "output.hpp"
#include "strata/core/sizes.hpp"
#include "strata/runtime/plan/speed_model.hpp"

namespace strata::app {
namespace {

using detail::format_bytes;

/// The upper bound on tokens a second, without speculative decoding.
double ceiling_of(const detail::machine_survey& survey) {
  return 1 / detail::decode_floor_seconds(survey, detail::expected_hit_rate(survey.plan));
}

json as_json(const detail::machine_survey& survey) {
  const auto& [plan, rates] = survey;
  json stages = json::array();
  for (const detail::stage_plan& stage : plan.stages)
    stages.push_back({{"device", stage.memory.device.name},
                      {"first_layer", stage.model.first_layer},
                      {"layers", stage.model.layers.size()},
                      {"cache_slots", stage.memory.slots},
                      {"bytes", stage.memory.device_bytes()}});
  return {{"device", plan.device.name},
          {"threads", plan.device.threads},
          {"isa", strata::name_of(plan.device.isa)},
          {"context", plan.model.context},
          {"batch", plan.batch},
          {"stages", stages},
          {"storage", detail::name_of(plan.store.storage)},
          {"storage_reason", plan.store.reason},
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
            {"kv_in_ram", plan.kv_offload_bytes},
            {"experts", plan.expert_bytes},
            {"resident", plan.store.ram_bytes},
            {"tower", plan.tower_bytes},
            {"pinned", plan.pinned_bytes},
            {"available_ram", plan.store.available_ram}}},
          {"bytes_per_second", {{"device", rates.device}, {"pcie", rates.pcie}, {"ram", rates.host}}},
          {"expected_hit_rate", detail::expected_hit_rate(plan)},
          {"expected_decode_per_second", detail::expected_decode_rate(survey)},
          {"decode_ceiling_per_second", ceiling_of(survey)}};
}

std::string memory_of(const detail::engine_plan& plan) {
  std::string text;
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
    row("decode buffers", own.step_bytes);
    row("arena, shared with prefill, holding up to", own.arena_bytes);
    row("  expert cache", own.cache_bytes);
    row("  KV cache and recurrent state", own.pool_bytes);
  }
  if (!plan.device.is_host || plan.stages.size() > 1) text += "RAM\n";
  row(fmt::format("experts, of {} in all", format_bytes(plan.expert_bytes)), plan.store.ram_bytes);
  if (plan.store.pin_limit < plan.store.ram_bytes)
    row("  pinned, as the driver allows", plan.store.pin_limit);
  if (plan.kv_offload_bytes > 0) row("offloaded KV cache", plan.kv_offload_bytes);
  if (plan.tower_bytes > 0) row("vision tower", plan.tower_bytes);
  row("transfer buffers", plan.pinned_bytes - plan.kv_offload_bytes - plan.tower_bytes);
  row("available", plan.store.available_ram);
  return text;
}

std::string speed_of(const detail::machine_survey& survey) {
  const auto& [plan, rates] = survey;
  std::string text = fmt::format("Measured: RAM {:.0f} GB/s", rates.host / 1e9);
  if (!plan.device.is_host)
    text += fmt::format(", PCIe {:.0f} GB/s, VRAM {:.0f} GB/s; expect {:.0f}% cache hits", rates.pcie / 1e9,
                        rates.device / 1e9, 100 * detail::expected_hit_rate(plan));
  return text + fmt::format(
                    ".\nExpect about {:.0f} tokens a second in a chat. Without speculative decoding, these "
                    "bandwidths allow at most {:.0f}.\n",
                    detail::expected_decode_rate(survey), ceiling_of(survey));
}

}  // namespace

void run_plan(const arguments& args) {
  const found_model found = find_model(args.model, args.engine, detail::fetch::headers);
  const detail::machine_survey survey = detail::survey_machine(found.path, found.options);
  if (args.json) return print_json(as_json(survey));
  print(fmt::format("{}\n\n{}\n{}", summary_of(survey.plan), memory_of(survey.plan), speed_of(survey)));
}

}  // namespace strata::app
