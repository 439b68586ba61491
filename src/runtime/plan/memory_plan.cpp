#include "strata/runtime/plan/memory_plan.hpp"

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/kv/offload.hpp"
#include "strata/kv/page_pool.hpp"
#include "strata/model/weights.hpp"
#include "strata/moe/expert_cache.hpp"

namespace strata::detail {
namespace {

// VRAM for the CUDA graphs of single-sequence steps, and for the driver's rounding of allocations.
constexpr std::uint64_t driver_reserve = 48 * mib;
constexpr std::uint64_t graph_reserve = 96 * kib;  // VRAM per layer for each further CUDA graph.
// The GPU keeps its page tables for pinned RAM in VRAM, at 8 bytes for each page of 4 KiB.
constexpr std::uint64_t pinned_bytes_per_table_byte = 512;

constexpr int gpu_chunk = 4096;
// A longer chunk gives each expert more tokens, which fill its GEMM's tiles better.
constexpr int long_gpu_chunk = 8192;
constexpr int cpu_chunk = 512;
// The chunk size when RAM lacks some experts. Prefill is then bound by the disk, and experts that its buffers
// evict are expensive to reload.
constexpr int lean_chunk = 2048;
constexpr int least_chunk = 128;
constexpr int gpu_span = 32768;
constexpr int split_span = 8192;  // Short enough for the stages of a layer split to work in parallel.
constexpr int cpu_span = 4096;
// With an automatic PCIe fraction, the CPU gets only experts that few tokens selected, so a small buffer is
// enough.
constexpr int host_selections_when_measured = 4096;

/// Returns the size of the buffer into which prefill copies uncached experts. It must hold all that one layer
/// can select. If memory is `ample`, it also holds part of the next layer's, so that their copies overlap
/// with this layer's compute.
std::size_t staging_bytes(const model_description& model, const memory_plan& plan, int span, int chunk,
                          bool ample) {
  if (!plan.tiered || plan.complete) return 0;
  const expert_shape& shape = model.shape.experts;
  const std::int64_t selections = std::int64_t{span} * shape.top_k;
  std::int64_t experts = std::min<std::int64_t>(shape.count, selections);
  ample = ample && !plan.lacks_ram;
  if (ample && span > chunk) {
    experts = experts * 9 / 5;
  } else if (ample && selections >= 16 * std::int64_t{shape.count}) {
    experts = experts * 13 / 10;
  }
  return experts * (largest_layer(model.experts, model.trunk_moe_layers()) / shape.count);
}

/// A CPU with an expert cache of its own copies the tower as a GPU does, so that this is tested without a
/// GPU.
bool copies_tower(const memory_plan& plan) { return !plan.device.is_host || plan.tiered; }

prefill_layout layout_of(const model_description& model, const memory_plan& plan, const prefill_size& size,
                         int span, int chunk, bool ample) {
  const auto even_part = [](int whole, int most) { return ceil_div(whole, ceil_div(whole, most)); };
  span = even_part(size.rows, span);
  chunk = even_part(span, chunk);
  return {span,
          chunk,
          staging_bytes(model, plan, span, chunk, ample),
          size.checkpoints,
          size.scores && ample ? std::min(chunk, max_scored_rows) : 0,
          size.picture_tokens,
          copies_tower(plan),
          size.prompts};
}

/// Returns the arena bytes that the longest prefill borrows: at full speed if `ample`, and otherwise at the
/// minimum.
std::size_t prefill_bytes(const model_description& model, const memory_plan& plan, const backend_sizes& sizes,
                          bool ample) {
  const int chunk = ample ? plan.usual_chunk : std::min(least_chunk, plan.longest_chunk);
  const int span = ample ? plan.longest_span : chunk;
  const prefill_layout layout{
      .span = span,
      .chunk = chunk,
      .staging_bytes = staging_bytes(model, plan, span, chunk, ample),
      .checkpoints = ample ? checkpoint_limit(model) : 0,
      .picture_tokens = model.vision ? std::min(model.vision->max_tokens, model.context) : 0,
      .copies_tower = copies_tower(plan)};
  return measure<prefill_memory>(model, sizes, layout, model.context);
}

std::uint64_t device_budget(const model_description& model, const memory_plan& plan, std::uint64_t allowed) {
  if (plan.device.is_host) return left_of(allowed, plan.pinned_bytes);
  const std::uint64_t graphs = plan.batch > 1 ? plan.step_rows - 1 : 0;
  const std::uint64_t page_tables = (plan.expert_bytes + plan.kv_offload_bytes) / pinned_bytes_per_table_byte;
  return left_of(allowed, driver_reserve + page_tables + graphs * model.layers.size() * graph_reserve);
}

/// Says what `needed`, the least memory in which the model runs, is made of.
std::string itemised(const memory_plan& plan, const model_description& model, std::uint64_t needed) {
  const int chunk = std::min(least_chunk, plan.longest_chunk);
  const std::size_t staging = staging_bytes(model, plan, chunk, chunk, false);
  std::string items = fmt::format("{} of dense weights, {} for a context of {}",
                                  format_bytes(plan.dense_bytes), format_bytes(plan.kv_bytes), model.context);
  if (staging > 0) items += fmt::format(", {} for one layer's experts in prefill", format_bytes(staging));
  return fmt::format("{}, {} of working buffers", items,
                     format_bytes(left_of(needed, plan.dense_bytes + plan.kv_bytes + staging)));
}

[[noreturn]] void refuse(const memory_plan& plan, const model_description& model, std::uint64_t needed,
                         std::uint64_t budget) {
  const bool on_host = plan.device.is_host;
  const std::string offload_more =
      on_host || model.shape.attention.indexer.heads == 0 ? "" : " or a lower " + option_name("kv_resident");
  const std::string smaller_pictures = model.own_tower() ? " or " + option_name("image_tokens") : "";
  const std::string more_memory =
      on_host ? "free some RAM or raise " + option_name("ram_limit")
              : fmt::format("{}raise {} or run with {}",
                            plan.device.commit_left ? "close other programs, enlarge the paging file, " : "",
                            option_name("vram_limit"), option_name("device", "cpu"));
  fail("the model needs {} of {} ({}) but may have only {}; lower {}{}, use {}{}, or {}",
       format_bytes(needed), on_host ? "RAM" : "VRAM", itemised(plan, model, needed), format_bytes(budget),
       option_name("max_context"), smaller_pictures, option_name("kv", "int8"), offload_more, more_memory);
}

void plan_arena(memory_plan& plan, const model_description& model, const engine_options& options,
                const stage_allowance& allowed, const backend_sizes& sizes) {
  const std::uint64_t budget = device_budget(model, plan, allowed.bytes);
  const std::size_t fixed = plan.dense_bytes + plan.step_bytes;
  const std::size_t room = left_of(budget, fixed + device_alignment) / device_alignment * device_alignment;
  const int wanted = std::min(plan.experts, allowed.slots.value_or(plan.tiered ? plan.experts : 0));

  // With every expert cached the host never sees the selections, so `on_routing` rules that mode out.
  plan.complete = wanted == plan.experts && (!options.on_routing || plan.experts == 0);
  plan.complete =
      plan.complete && plan.expert_bytes + plan.kv_bytes + prefill_bytes(model, plan, sizes, true) <= room;
  const std::size_t least_prefill = prefill_bytes(model, plan, sizes, false);
  if (plan.kv_bytes + least_prefill > room)
    refuse(plan, model, fixed + plan.kv_bytes + least_prefill, budget);

  plan.slots = std::min(wanted, expert_cache::slots_within(model.experts, room));
  if (allowed.slots && plan.slots < wanted)
    fail("only {} experts fit in the cache, not {}; lower {} or set it to auto", plan.slots, wanted,
         option_name("expert_cache"));
  plan.cache_bytes = expert_cache::bytes_for(model.experts, plan.slots);

  // Size the KV pool beyond one full sequence. With every expert cached, it may take whatever is left.
  // Otherwise it may take up to half of the room. On a CPU it is also limited to an eighth of the room.
  const std::size_t others = plan.cache_bytes + prefill_bytes(model, plan, sizes, true);
  std::size_t spare = plan.complete ? room - others : std::min(room / 2, room - least_prefill);
  if (plan.device.is_host) spare = std::min(spare, room / 8);
  const std::size_t batch = page_pool::bytes_for(
      model, plan.batch, plan.batch * device_pages(model, page_count(plan.usual_context)));
  plan.spare_bytes = spare / device_alignment * device_alignment;
  plan.pool_bytes = std::max(plan.kv_bytes, std::min(batch, plan.spare_bytes));
  plan.arena_bytes = std::min(room, plan.pool_bytes + others);
  plan.cache_offset = std::min(plan.pool_bytes, plan.arena_bytes - plan.cache_bytes);
}

}  // namespace

int checkpoint_limit(const model_description& model) {
  if (model.state_bytes == 0) return 0;
  return static_cast<int>(std::clamp<std::uint64_t>(512 * mib / model.state_bytes, 3, max_checkpoints));
}

int most_core_slots(const model_description& model, const memory_plan& plan) {
  if (plan.complete || model.experts.empty()) return 0;
  return plan.slots / static_cast<int>(model.experts.size()) * 2 / 3;
}

memory_plan plan_memory(const model_description& model, const engine_options& options,
                        const stage_allowance& allowed, const backend_sizes& sizes) {
  if (model.vision && !sizes.tower_workspace_bytes)
    fail<usage_error>("this back end cannot run a vision tower; leave out {}", option_name("mmproj_file"));
  const bool is_host = allowed.device.is_host;
  memory_plan plan{.device = allowed.device, .batch = allowed.batch, .window_rows = options.window_rows};
  plan.experts = static_cast<int>(model.experts.size()) * model.shape.experts.count;
  for (const layer_experts& moe_layer : model.experts) plan.expert_bytes += moe_layer.packed_bytes();
  plan.tiered = plan.experts > 0 && (!is_host || allowed.slots.value_or(0) > 0);
  plan.divides_experts =
      plan.tiered && sizes.divides_experts && largest_expert(model.experts) >= options.detail_divisible_bytes;

  plan.step_rows = std::min(plan.batch * plan.window_rows, max_decode_rows);
  plan.longest_span = std::min(model.context, is_host ? cpu_span : allowed.alone ? gpu_span : split_span);
  const int chunk = options.prompt_chunk > 0 ? options.prompt_chunk : is_host ? cpu_chunk : gpu_chunk;
  plan.usual_chunk = std::min(chunk, plan.longest_span);
  const bool may_lengthen = options.prompt_chunk == 0 && !is_host && plan.tiered;
  plan.longest_chunk = may_lengthen && plan.longest_span > long_gpu_chunk ? long_gpu_chunk : plan.usual_chunk;
  plan.host_selections = plan.longest_chunk * model.shape.experts.top_k;
  if (plan.tiered && !options.pcie_fraction)
    plan.host_selections = std::min(plan.host_selections, host_selections_when_measured);

  plan.dense_bytes = measure<dense_weights>(model, sizes);
  plan.step_bytes = measure<step_memory>(model, sizes, plan);
  plan.kv_offload_bytes = offloaded_pages(model, page_count(model.context)) * model.page_bytes;
  plan.tower_bytes = measure<tower_weights>(model.own_tower());
  plan.pinned_bytes = measure<pinned_memory>(model, plan);
  plan.kv_bytes = page_pool::bytes_for(model, 1, device_pages(model, page_count(model.context)));
  plan.usual_context = allowed.usual_context > 0 ? allowed.usual_context : model.context;
  plan.usual_kv_bytes = page_pool::bytes_for(model, 1, device_pages(model, page_count(plan.usual_context)));
  plan_arena(plan, model, options, allowed, sizes);
  return plan;
}

std::optional<prefill_layout> plan_prefill(const model_description& model, const memory_plan& plan,
                                           const backend_sizes& sizes, const prefill_size& size,
                                           std::size_t room) {
  const int least = std::min(least_chunk, plan.longest_chunk);
  int span = std::min(size.rows, plan.longest_span);
  // Use the longest chunks only if the span has several. With a single chunk, a layer ends before the next
  // layer's experts have all been copied.
  int chunk = std::min({span, span > plan.longest_chunk ? plan.longest_chunk : plan.usual_chunk,
                        plan.lacks_ram ? lean_chunk : span});
  // Each span copies the experts to the GPU again, so shrink the chunk first, and the span only once chunks
  // are small.
  while (true) {
    for (const bool ample : {true, false}) {
      if (!ample && chunk > plan.usual_chunk) continue;
      const prefill_layout layout = layout_of(model, plan, size, span, chunk, ample);
      if (measure<prefill_memory>(model, sizes, layout, size.context) <= room) return layout;
    }
    if (span <= least) return std::nullopt;
    if (chunk <= 1024 || chunk == span) span = std::max(least, span / 2);
    chunk = std::min(span, std::max(chunk / 2, std::min(chunk, 1024)));
  }
}

}  // namespace strata::detail
