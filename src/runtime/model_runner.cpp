#include "strata/runtime/model_runner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "strata/kv/offload.hpp"
#include "strata/kv/page_pool.hpp"
#include "strata/model/identity.hpp"

namespace strata::detail {
namespace {

/// Increment a version whenever that back end changes the layout of its recurrent state or KV pages, so that
/// older snapshots on disk are rejected.
constexpr int cpu_layout_version = 1;
constexpr int gpu_layout_version = 1;

}  // namespace

model_runner::model_runner(engine_plan plan, engine_options options, std::shared_ptr<expert_store> store,
                           token_lookups::task_runner for_each, const stage_factory& make_stage)
    : plan_(std::move(plan)),
      options_(std::move(options)),
      store_(std::move(store)),
      lookups_(plan_.model, options_.ngram_io, std::move(for_each)) {
  int moe_layer = 0;
  std::size_t state_offset = 0;
  std::size_t page_offset = 0;
  for (const stage_plan& planned : plan_.stages) {
    stages_.push_back({make_stage(planned, moe_layer, lookups_), state_offset, page_offset});
    moe_layer += static_cast<int>(planned.model.experts.size());
    state_offset += planned.model.state_bytes;
    page_offset += planned.model.page_bytes;
  }
  for (int number = plan_.sequences(); number > 0; --number) free_sequences_.push_back(number - 1);
}

bool model_runner::could_hold(std::span<const int> pages) const {
  int on_device = 0;
  int offloaded = 0;
  for (const int own : pages) {
    on_device += device_pages(model(), own);
    offloaded += offloaded_pages(model(), own);
  }
  return offloaded <= offloaded_pages(model(), page_count(model().context)) &&
         std::ranges::all_of(plan_.stages, [&](const stage_plan& each) {
           return page_pool::bytes_for(each.model, static_cast<int>(pages.size()), on_device) <=
                  each.memory.pool_bytes;
         });
}

engine_counters model_runner::take_counters() {
  engine_counters sum;
  for (const placed_stage& each : stages_) sum += std::exchange(each->counters(), {});
  return sum;
}

std::vector<expert_place> model_runner::map_experts() const {
  std::vector<expert_place> places;
  for (const placed_stage& each : stages_) each->experts().map(places);
  return places;
}

snapshot_format model_runner::format() const {
  const model_description& whole = model();
  const attention_shape& attention = whole.shape.attention;
  const bool on_host = plan_.device.is_host;
  return {
      .model = identity_of(whole, options_),
      .layout = fmt::format("{} layout {}, {} KV, rope {:.5g} to {:.5g} with gain {:.4f}, {} draft layer{}",
                            on_host ? strata::name_of(plan_.device.isa) : "GPU",
                            on_host ? cpu_layout_version : gpu_layout_version,
                            attention.kv == kv_format::fp16 ? "fp16" : "int8", whole.rope_frequencies.front(),
                            whole.rope_frequencies.back(), attention.rope_gain, whole.drafter ? "a" : "no",
                            options_.routing ? ", lossy routing" : ""),
      .vocabulary = whole.shape.vocabulary,
      .page_positions = page_positions,
      .page_bytes = whole.page_bytes,
      .state_bytes = whole.state_bytes,
      .any_length = whole.state_bytes == 0};
}

void model_runner::recover() {
  for (const placed_stage& each : stages_) each->recover();
}

}  // namespace strata::detail
