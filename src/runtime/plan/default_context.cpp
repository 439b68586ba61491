#include "strata/runtime/plan/default_context.hpp"

#include <algorithm>
#include <utility>

#include "strata/core/error.hpp"
#include "strata/core/sizes.hpp"
#include "strata/model/pooling.hpp"

namespace strata::detail {
namespace {

constexpr int context_step = 4096;
/// Decode's buffers grow with the context. They may take this fraction of the expert cache.
constexpr std::size_t tolerated_cache_divisor = 500;
/// More RAM is taken only if all the experts fit beside it, with this much left for the prefix cache and the
/// system. Page tables may always grow.
constexpr std::uint64_t ram_to_leave = 4 * gib;
constexpr std::uint64_t page_table_allowance = mib;

/// Returns the trained length, or a sliding window that is shorter and that the architecture does not apply.
/// Such a model runs only within its window.
int longest_default_context(const model_description& model) {
  if (model.shape.sliding_attention.window > 0) return model.trained_length;
  const metadata::entries& keys = model.files.front()->keys().all();
  const auto found = keys.find(model.architecture + ".attention.sliding_window");
  if (found == keys.end()) return model.trained_length;
  const auto* window = std::get_if<std::int64_t>(&found->second);
  if (window == nullptr) return model.context;
  return static_cast<int>(*window > 0 ? std::min<std::int64_t>(*window, model.trained_length)
                                      : model.trained_length);
}

/// Returns the RAM that a stage takes. On Windows VRAM counts too, through the commit limit.
std::uint64_t ram_of_stage(const memory_plan& plan) {
  return plan.pinned_bytes + (plan.device.is_host || plan.device.commit_left ? plan.device_bytes() : 0);
}

int usual_sequences_in(const model_description& model, const memory_plan& plan) {
  int count = plan.batch;
  while (page_pool::bytes_for(model, count, count * page_count(plan.usual_context)) > plan.pool_bytes)
    --count;
  return count;
}

bool costs_nothing(const model_description& model, const memory_plan& first, const memory_plan& longer) {
  return longer.kv_bytes <= longer.spare_bytes && longer.complete == first.complete &&
         longer.cache_bytes >= first.cache_bytes - first.cache_bytes / tolerated_cache_divisor &&
         usual_sequences_in(model, longer) >= usual_sequences_in(model, first);
}

/// Returns the stages as planned for `context`, or nothing if that would cost short conversations.
std::optional<std::vector<stage_plan>> stages_at(int context, const engine_plan& first,
                                                 const engine_options& options,
                                                 std::span<const stage_allowance> allowed,
                                                 const backend_sizes& sizes) {
  std::vector<stage_plan> stages = first.stages;
  std::uint64_t ram_before = 0, ram_after = 0;
  for (std::size_t index = 0; index < stages.size(); ++index) {
    stage_plan& stage = stages[index];
    stage_allowance within = allowed[index];
    within.usual_context = std::exchange(stage.model.context, context);
    try {
      stage.memory = plan_memory(stage.model, options, within, sizes);
    } catch (const error&) {
      return std::nullopt;
    }
    const memory_plan& before = first.stages[index].memory;
    if (!costs_nothing(stage.model, before, stage.memory)) return std::nullopt;
    ram_before += options.detail_replicas * ram_of_stage(before);
    ram_after += options.detail_replicas * ram_of_stage(stage.memory);
  }
  const std::uint64_t spare_ram =
      left_of(first.store.unplanned_ram + first.store.ram_bytes, first.expert_bytes + ram_to_leave);
  if (ram_after > ram_before + std::max(spare_ram, page_table_allowance)) return std::nullopt;
  return stages;
}

}  // namespace

void lengthen_context(engine_plan& plan, const engine_options& options,
                      std::span<const stage_allowance> allowed, const backend_sizes& sizes) {
  // KV offload pins the RAM for a whole context as the model loads.
  if (options.max_context > 0 || options.kv_resident || only_embeds(plan.model)) return;
  const int longest = longest_default_context(plan.model);
  if (longest <= plan.model.context) return;
  std::vector<stage_plan> best = plan.stages;
  // Bisect between the most steps that are known to fit and the fewest that are known not to.
  int fits = plan.model.context / context_step;
  for (int too_many = ceil_div(longest, context_step) + 1; fits + 1 < too_many;) {
    const int steps = (fits + too_many) / 2;
    auto stages = stages_at(std::min(steps * context_step, longest), plan, options, allowed, sizes);
    (stages ? fits : too_many) = steps;
    if (stages) best = std::move(*stages);
  }
  plan.stages = std::move(best);
  plan.model.context = plan.stages.front().model.context;
}

}  // namespace strata::detail
