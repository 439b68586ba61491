#include "strata/generate/memory_plan.hpp"

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/experts/cache.hpp"
#include "strata/model/weights.hpp"

namespace strata::detail {
namespace {

constexpr std::uint64_t display_reserve = 700 * mib;
constexpr std::uint64_t driver_reserve = 96 * mib;  // For recorded steps, and the driver's rounding.
constexpr std::uint64_t system_reserve = 2 * gib;   // Of RAM, before `auto` keeps all experts there.
constexpr std::uint64_t process_reserve =
    128 * mib;  // The program, its tokenizer and the CPU kernels' scratch.

constexpr int gpu_chunk = 4096;
constexpr int cpu_chunk = 512;
constexpr int least_chunk = 128;
constexpr int gpu_span = 32768;
constexpr int cpu_span = 4096;
constexpr int host_picks_when_measured = 4096;  // The CPU is given only experts with few rows.

std::uint64_t left_of(std::uint64_t all, std::uint64_t taken) { return all > taken ? all - taken : 0; }

std::size_t kv_bytes(const model_description& model, int positions) {
  return page_count(positions) * model.page_bytes;
}

void check_options(const engine_options& options) {
  if (options.window_rows < 1 || options.window_rows > max_window_rows)
    fail<usage_error>("a window cannot have {} rows; set --spec from 1 to {}", options.window_rows,
                      max_window_rows);
  if (options.pcie_fraction && !(*options.pcie_fraction >= 0 && *options.pcie_fraction <= 1))
    fail<usage_error>("{} is not a share; set --pcie-frac from 0 to 1, or auto", *options.pcie_fraction);
  if (options.expert_cache.value_or(0) < 0 || options.prompt_chunk < 0 || options.max_context < 0)
    fail<usage_error>("a size is negative; check --expert-cache, --prompt-chunk and --max-context");
}

/// One layer's experts must fit. Room for most of the next lets them cross under this layer's arithmetic.
std::size_t staging_bytes(const model_description& model, const memory_plan& plan, int span, int chunk,
                          bool ample) {
  if (!plan.tiered || plan.complete) return 0;
  const expert_shape& shape = model.shape.experts;
  const std::int64_t picks = std::int64_t{span} * shape.picks;
  std::int64_t experts = std::min<std::int64_t>(shape.count, picks);
  if (ample && span > chunk) {
    experts = experts * 9 / 5;
  } else if (ample && picks >= 16 * std::int64_t{shape.count}) {
    experts = experts * 13 / 10;
  }
  return experts * largest_expert(model.experts);
}

prompt_layout layout_of(const model_description& model, const memory_plan& plan, int rows, int span,
                        int chunk, bool ample) {
  const auto even_part = [](int whole, int most) { return ceil_div(whole, ceil_div(whole, most)); };
  span = even_part(rows, span);
  chunk = even_part(span, chunk);
  return {span, chunk, staging_bytes(model, plan, span, chunk, ample)};
}

/// What the arena needs beside the KV pages so that any prompt can be read: at best, and at the very least.
std::size_t prompt_bytes(const model_description& model, const memory_plan& plan, const backend_sizes& sizes,
                         bool ample) {
  const int chunk = ample ? plan.longest_chunk : std::min(least_chunk, plan.longest_chunk);
  const int span = ample ? plan.longest_span : chunk;
  const prompt_layout layout{span, chunk, staging_bytes(model, plan, span, chunk, ample)};
  return measure<prompt_memory>(model, sizes, layout, model.context);
}

/// The memory that the device may take: VRAM, or for the CPU what RAM there is.
std::uint64_t device_budget(const memory_plan& plan, const engine_options& options) {
  const device_info& device = plan.device;
  if (device.is_host) return left_of(plan.available_ram, plan.pinned_bytes + process_reserve);
  const std::uint64_t allowed =
      options.vram_limit ? std::min(left_of(*options.vram_limit, device.overhead_bytes), device.free_bytes)
                         : left_of(device.free_bytes, display_reserve);
  return left_of(allowed, driver_reserve);
}

[[noreturn]] void refuse(const memory_plan& plan, const model_description& model, std::uint64_t needed,
                         std::uint64_t budget) {
  fail(
      "the model needs {} of {} ({} of dense weights, {} for a context of {}) but may have only {}; "
      "lower --max-context, use --kv int8, or {}",
      format_bytes(needed), plan.device.is_host ? "RAM" : "VRAM", format_bytes(plan.dense_bytes),
      format_bytes(plan.kv_bytes), model.context, format_bytes(budget),
      plan.device.is_host ? "free some RAM or raise --ram-limit"
                          : "raise --vram-limit or run with --device cpu");
}

void plan_arena(memory_plan& plan, const model_description& model, const engine_options& options,
                const backend_sizes& sizes) {
  const std::uint64_t budget = device_budget(plan, options);
  const std::size_t fixed = plan.dense_bytes + plan.step_bytes;
  const std::size_t room = left_of(budget, fixed + device_alignment) / device_alignment * device_alignment;
  const int wanted = std::min(plan.experts, options.expert_cache.value_or(plan.tiered ? plan.experts : 0));

  plan.complete = wanted == plan.experts;
  plan.complete =
      plan.complete && plan.expert_bytes + plan.kv_bytes + prompt_bytes(model, plan, sizes, true) <= room;
  const std::size_t least = plan.kv_bytes + prompt_bytes(model, plan, sizes, false);
  if (least > room) refuse(plan, model, fixed + least, budget);

  plan.slots = std::min(wanted, expert_cache::slots_within(model.experts, room));
  if (options.expert_cache && plan.slots < wanted)
    fail("only {} experts fit in the cache, not {}; lower --expert-cache or set it to auto", plan.slots,
         wanted);
  plan.cache_bytes = expert_cache::bytes_for(model.experts, plan.slots);
  plan.arena_bytes =
      std::min(room, plan.kv_bytes + plan.cache_bytes + prompt_bytes(model, plan, sizes, true));
  plan.cache_offset = std::min(plan.kv_bytes, plan.arena_bytes - plan.cache_bytes);
}

void plan_storage(memory_plan& plan, const engine_options& options) {
  const std::uint64_t taken =
      plan.pinned_bytes + process_reserve + (plan.device.is_host ? plan.device_bytes() : 0);
  if (taken > plan.available_ram)
    fail("the engine's buffers need {} of RAM but may have only {}; free some RAM or raise --ram-limit",
         format_bytes(taken), format_bytes(plan.available_ram));
  const std::uint64_t room = plan.available_ram - taken;
  const std::string sizes =
      fmt::format("{} of experts, {} of RAM to spare", format_bytes(plan.expert_bytes), format_bytes(room));
  plan.storage = options.storage;
  plan.storage_reason = "as asked";
  if (options.storage == storage_kind::resident && plan.expert_bytes > room)
    fail("the experts do not fit in RAM ({}); use --storage mmap, free some RAM or raise --ram-limit", sizes);
  if (options.storage != storage_kind::automatic) return;
  const bool fits = plan.expert_bytes + std::min<std::uint64_t>(system_reserve, plan.expert_bytes) <= room;
  plan.storage = fits && !plan.complete ? storage_kind::resident : storage_kind::mmap;
  plan.storage_reason = plan.complete ? "no expert is read after the start" : sizes;
}

}  // namespace

memory_plan plan_memory(const model_description& model, const engine_options& options,
                        const device_info& device, std::uint64_t available_ram, const backend_sizes& sizes) {
  check_options(options);
  memory_plan plan{.device = device};
  plan.available_ram = std::min(available_ram, options.ram_limit.value_or(available_ram));
  plan.experts = static_cast<int>(model.experts.size()) * model.shape.experts.count;
  for (const expert_bank& bank : model.experts) plan.expert_bytes += bank.packed_bytes();
  plan.tiered = plan.experts > 0 && (!device.is_host || options.expert_cache.value_or(0) > 0);

  plan.window_rows = options.window_rows;
  plan.longest_span = std::min(model.context, device.is_host ? cpu_span : gpu_span);
  const int chunk = options.prompt_chunk > 0 ? options.prompt_chunk : device.is_host ? cpu_chunk : gpu_chunk;
  plan.longest_chunk = std::min(chunk, plan.longest_span);
  plan.host_picks = plan.longest_chunk * model.shape.experts.picks;
  if (plan.tiered && !options.pcie_fraction)
    plan.host_picks = std::min(plan.host_picks, host_picks_when_measured);

  plan.dense_bytes = measure<dense_weights>(model, sizes);
  plan.step_bytes = measure<step_memory>(model, sizes, plan.window_rows);
  plan.pinned_bytes = measure<pinned_memory>(model, plan);
  plan.kv_bytes = kv_bytes(model, model.context);
  plan_arena(plan, model, options, sizes);
  plan_storage(plan, options);
  return plan;
}

prompt_layout plan_prompt(const model_description& model, const memory_plan& plan, const backend_sizes& sizes,
                          int rows, int context) {
  const std::size_t room = plan.arena_bytes - kv_bytes(model, context);
  const int least = std::min(least_chunk, plan.longest_chunk);
  int span = std::min(rows, plan.longest_span);
  int chunk = std::min(span, plan.longest_chunk);
  // Every span sends the experts across again, so spans shrink only once chunks are small.
  while (true) {
    for (const bool ample : {true, false}) {
      const prompt_layout layout = layout_of(model, plan, rows, span, chunk, ample);
      if (measure<prompt_memory>(model, sizes, layout, context) <= room) return layout;
    }
    if (span <= least) throw std::logic_error("the arena is too small for the least prompt that was planned");
    if (chunk <= 1024 || chunk == span) span = std::max(least, span / 2);
    chunk = std::min(span, std::max(chunk / 2, std::min(chunk, 1024)));
  }
}

}  // namespace strata::detail
