#include "strata/runtime/model_runner.hpp"

#include <algorithm>
#include <utility>

#include "strata/kv/offload.hpp"
#include "strata/kv/page_pool.hpp"
#include "strata/runtime/snapshot_formats.hpp"

namespace strata::detail {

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

snapshot_format model_runner::format() const { return snapshot_format_of(plan_, options_); }

void model_runner::recover() {
  for (const placed_stage& each : stages_) each->recover();
}

}  // namespace strata::detail
