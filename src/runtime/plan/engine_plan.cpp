#include "strata/runtime/plan/engine_plan.hpp"

#include <algorithm>

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"
#include "strata/kv/offload.hpp"
#include "strata/model/pooling.hpp"
#include "strata/runtime/plan/default_context.hpp"
#include "strata/runtime/plan/layer_split.hpp"
#include "strata/runtime/vision/picture_cache.hpp"

namespace strata::detail {
namespace {

/// VRAM left unused within Windows' per-process budget, which shrinks when other programs use the GPU.
constexpr std::uint64_t budget_margin = 256 * mib;
/// On Windows, VRAM counts towards the commit limit. This much of the limit is kept for the engine's RAM
/// buffers.
constexpr std::uint64_t commit_for_buffers = 2 * gib;

constexpr int max_batch = 64;
constexpr int max_stages = 16;

/// Automatic batch sizes. If not all experts fit in the cache, requests evict each other's, so a smaller
/// batch is better.
constexpr int batch_with_misses = 4;
constexpr int batch_without_misses = 8;

void check_options(const engine_options& options) {
  if (options.window_rows < 1 || options.window_rows > max_window_rows)
    fail<usage_error>("speculative decoding cannot verify {} tokens at once; set {} from 1 to {}",
                      options.window_rows, option_name("window_rows"), max_window_rows);
  if (options.pcie_fraction && !(*options.pcie_fraction >= 0 && *options.pcie_fraction <= 1))
    fail<usage_error>("{} is not a fraction; set {} from 0 to 1, or auto", *options.pcie_fraction,
                      option_name("pcie_fraction"));
  if (options.expert_cache.value_or(0) < 0 || options.prompt_chunk < 0 || options.max_context < 0)
    fail<usage_error>("a size is negative; check {}, {} and {}", option_name("expert_cache"),
                      option_name("prompt_chunk"), option_name("max_context"));
  if (options.kv_resident.value_or(1) < 1)
    fail<usage_error>("some of the KV cache must stay on the card; set {} to 1 or more, or auto",
                      option_name("kv_resident"));
  if (options.batch < 0 || options.batch > max_batch)
    fail<usage_error>("a batch cannot have {} requests; set {} from 1 to {}, or auto", options.batch,
                      option_name("batch"), max_batch);
}

/// Returns the device memory for one entry of `cards`. A GPU that is listed several times is divided evenly,
/// except for entries with their own limit, and its driver's overhead is counted only once.
std::uint64_t allowance_of(std::span<const opened_card> cards, const opened_card& card,
                           const engine_options& options, std::uint64_t available_ram) {
  if (card.device.is_host)
    return card.choice.vram_limit.value_or(left_of(available_ram, process_reserve) /
                                           (cards.size() * options.detail_replicas));
  const auto same = [&](const opened_card& other) { return other.choice.index == card.choice.index; };
  const opened_card& first = *std::ranges::find_if(cards, same);
  const device_info& device = first.device;
  const std::uint64_t budget = device.vram_budget.value_or(UINT64_MAX);
  const std::uint64_t free = std::min(device.free_bytes, budget);
  const std::uint64_t driver = device.overhead_bytes;
  const auto listings = static_cast<std::uint64_t>(std::ranges::count_if(cards, same));
  if (card.choice.vram_limit) return std::min(left_of(*card.choice.vram_limit, driver / listings), free);
  if (options.vram_limit) return std::min(left_of(*options.vram_limit, driver), free) / listings;
  return std::min(left_of(device.free_bytes, display_reserve), left_of(budget, budget_margin)) / listings;
}

/// Returns the most VRAM that each of `sharers` may take on Windows, where VRAM counts towards the commit
/// limit.
std::uint64_t commit_allowance(const device_info& device, std::uint64_t sharers) {
  if (!device.commit_left) return UINT64_MAX;
  return (*device.commit_left - std::min(*device.commit_left / 2, commit_for_buffers)) / sharers;
}

std::vector<stage_choice> given_split(const engine_options& options, int layers) {
  std::vector<int> ends = options.layer_split;
  ends.push_back(layers);
  std::vector<stage_choice> stages;
  int first = 0;
  for (const int end : ends) {
    if (end <= first || end > layers)
      fail<usage_error>(
          "a stage would have no layers; give {} increasing layer numbers from 1 to {}, or auto",
          option_name("layer_split"), layers - 1);
    stages.push_back({static_cast<int>(stages.size()), end - first});
    first = end;
  }
  return stages;
}

std::vector<stage_choice> split_of(const model_description& model, const engine_options& options,
                                   std::span<const card_strength> cards) {
  const auto layers = static_cast<int>(model.layers.size());
  if (cards.size() == 1 || !options.layer_split.empty()) return given_split(options, layers);
  if (layers < least_automatic_layers * std::ssize(cards))
    fail<usage_error>("{} layers are too few for {} cards; name fewer in {}, or give {}", layers,
                      cards.size(), option_name("cards"), option_name("layer_split"));
  return choose_split(weigh_layers(model), cards);
}

int automatic_batch(const model_description& model, std::span<const card_strength> cards, bool on_host) {
  const layer_weights weights = weigh_layers(model);
  const bool holds_all = weights.layers * weights.experts < room_for_experts(weights, cards);
  return holds_all && !on_host ? batch_without_misses : batch_with_misses;
}

/// Decides whether to offload the KV cache when the user has not said. An offloaded block costs more than an
/// expert miss unless attention selects it again soon, and offload allocates all its RAM at load time. So it
/// is used only if a full context would starve the expert cache, and only if all experts still fit in RAM.
kv_offload_shape automatic_kv_offload(const model_description& model, std::span<const card_strength> cards,
                                      std::uint64_t spare_ram) {
  constexpr int resident = 32768;
  constexpr std::uint64_t other_needs = 4 * gib;
  const bool crowds = context_starves_cache(weigh_layers(model), cards);
  const kv_offload_shape offload = kv_offload_after(model.shape.attention, model.context, resident);
  const bool fits = (offload.end - offload.first) * model.page_bytes + other_needs <= spare_ram;
  return crowds && fits && model.context > 2 * resident ? offload : kv_offload_shape{};
}

/// A file without an output head is described as using its embedding table for one. A model that only embeds
/// never runs it, so a single row is loaded, by which the last stage is still known.
void drop_unused_head(model_description& stage) {
  if (!stage.head || stage.drafter || !only_embeds(stage)) return;
  weight_source& head = stage.weights[stage.head.index];
  head.shape.rows = 1;
  head.rows = {0, 1, 1};
}

void add_up(engine_plan& plan) {
  memory_plan& sum = plan;
  sum = plan.stages.front().memory;
  sum.pinned_bytes += picture_cache::planned_bytes(plan.model);
  for (const stage_plan& stage : std::span(plan.stages).subspan(1)) {
    for (const auto size :
         {&memory_plan::dense_bytes, &memory_plan::step_bytes, &memory_plan::arena_bytes,
          &memory_plan::kv_bytes, &memory_plan::usual_kv_bytes, &memory_plan::spare_bytes,
          &memory_plan::pool_bytes, &memory_plan::pinned_bytes, &memory_plan::kv_offload_bytes,
          &memory_plan::expert_bytes, &memory_plan::cache_bytes})
      sum.*size += stage.memory.*size;
    // Pinned RAM is mapped into every GPU, so the smallest budget applies.
    if (const auto budget = stage.memory.device.pin_budget)
      sum.device.pin_budget = std::min(*budget, sum.device.pin_budget.value_or(*budget));
    sum.experts += stage.memory.experts;
    sum.slots += stage.memory.slots;
    sum.tiered = sum.tiered || stage.memory.tiered;
    sum.complete = sum.complete && stage.memory.complete;
    // During prefill, a span's residual stream waits in RAM between each pair of stages.
    carver handed;
    [[maybe_unused]] const residual_buffers rows(handed, plan.model.shape.streams, sum.longest_span);
    sum.pinned_bytes += handed.used();
  }
}

}  // namespace

std::vector<card_choice> cards_for(const engine_options& options) {
  check_options(options);
  std::vector<card_choice> cards = options.cards;
  if (cards.empty()) cards.resize(options.layer_split.size() + 1, {.index = best_card});
  if (cards.size() > max_stages)
    fail<usage_error>("a split cannot have {} stages; name at most {} in {}", cards.size(), max_stages,
                      option_name("cards"));
  if (!options.layer_split.empty() && options.layer_split.size() + 1 != cards.size())
    fail<usage_error>("{} makes {} stages, but {} names {}; name a card for each stage",
                      option_name("layer_split"), options.layer_split.size() + 1, option_name("cards"),
                      cards.size());
  return cards;
}

engine_plan plan_engine(model_description model, const engine_options& options,
                        std::span<const opened_card> cards, std::uint64_t available_ram,
                        const backend_sizes& sizes, const expert_store_plan* shared) {
  available_ram = std::min(available_ram, options.ram_limit.value_or(available_ram));
  std::vector<card_strength> strengths;
  for (const opened_card& card : cards) {
    const std::uint64_t sharers = cards.size() * (shared ? 1 : options.detail_replicas);
    const std::uint64_t bytes =
        std::min(allowance_of(cards, card, options, available_ram), commit_allowance(card.device, sharers));
    strengths.push_back({static_cast<double>(bytes), card.bytes_per_second});
  }
  const bool on_host = cards.front().device.is_host;
  int batch = options.batch > 0 ? options.batch : automatic_batch(model, strengths, on_host);
  // Only decode is batched, so more places would take KV memory for nothing.
  if (only_embeds(model)) batch = 1;
  kv_offload_shape& offload = model.shape.attention.offload;
  if (options.kv_resident) {
    offload = kv_offload_after(model.shape.attention, model.context, *options.kv_resident);
  } else if (!on_host) {
    offload = automatic_kv_offload(
        model, strengths,
        left_of(available_ram, shared ? 0 : total_bytes(model.experts)) / options.detail_replicas);
  }

  engine_plan plan;
  std::vector<stage_allowance> allowances;
  int first = 0;
  std::int64_t moe_layers = 0;
  for (const auto [card, layers] : split_of(model, options, strengths)) {
    stage_plan stage{
        card, cards.size() == 1 ? model : describe_stage(model, options, first, first + layers), {}};
    stage.model.shape.attention.offload = offload;
    drop_unused_head(stage.model);
    stage_allowance allowed{
        cards[card].device, static_cast<std::uint64_t>(strengths[card].bytes), {}, batch, cards.size() == 1};
    const auto slots_so_far = [&] {
      return static_cast<int>(options.expert_cache.value_or(0) * moe_layers /
                              std::max<std::int64_t>(1, std::ssize(model.experts)));
    };
    const int before = slots_so_far();
    moe_layers += std::ssize(stage.model.experts);
    if (options.expert_cache) allowed.slots = slots_so_far() - before;
    stage.memory = plan_memory(stage.model, options, allowed, sizes);
    plan.stages.push_back(std::move(stage));
    allowances.push_back(std::move(allowed));
    first += layers;
  }
  plan.model = std::move(model);
  add_up(plan);
  if (const auto commit = plan.device.commit_left)
    available_ram = std::min(available_ram, left_of(*commit, plan.device_bytes() * options.detail_replicas));
  plan.store = shared ? *shared : plan_expert_store(plan.model, options, plan, available_ram);

  const auto host_bytes = [&] { return plan.pinned_bytes + (on_host ? plan.device_bytes() : 0); };
  const std::uint64_t first_host_bytes = host_bytes();
  lengthen_context(plan, options, allowances, sizes);
  add_up(plan);
  plan.store.unplanned_ram =
      left_of(plan.store.unplanned_ram, options.detail_replicas * left_of(host_bytes(), first_host_bytes));
  for (stage_plan& stage : plan.stages) {
    stage.memory.lacks_ram = plan.store.core_slots > 0;
    stage.memory.reads_ahead = plan.store.storage == storage_kind::unbuffered && plan.store.transit_slots > 0;
    const auto same_card = [&](const opened_card& other) {
      return other.choice.index == cards[stage.card].choice.index;
    };
    if (!plan.device.is_host && std::ranges::count_if(cards, same_card) > 1) plan.shares_a_card = true;
  }
  return plan;
}

std::string summary_of(const engine_plan& plan) {
  const model_description& model = plan.model;
  std::string devices;
  for (const stage_plan& stage : plan.stages) {
    devices += (devices.empty() ? "" : " and ") + stage.memory.device.name;
    if (plan.stages.size() > 1)
      devices += fmt::format(" (layers {} to {})", stage.model.first_layer,
                             stage.model.first_layer + stage.model.layers.size() - 1);
  }
  std::string line = fmt::format("{} on {}, {} ({}), context {}", model.architecture, devices,
                                 format_count(plan.device.threads, "thread"),
                                 strata::name_of(plan.device.isa), model.context);
  if (const kv_offload_shape& offload = model.shape.attention.offload; offload.end > 0)
    line += fmt::format(" (in RAM past {})", offload.first * page_positions);
  if (plan.batch > 1) line += fmt::format(", {} requests at once", plan.batch);
  if (plan.tiered) line += fmt::format("; {} of {} experts cached", plan.slots, plan.experts);
  if (plan.experts > 0)
    line += fmt::format("; storage {} ({})", name_of(plan.store.storage), plan.store.reason);
  if (plan.store.pin_limit < plan.store.ram_bytes)
    line += fmt::format("; {} pinned, as the driver allows", format_bytes(plan.store.pin_limit));
  if (plan.window_rows > 1) line += model.drafter ? "; drafts by MTP and lookup" : "; drafts by lookup";
  if (model.vision) line += fmt::format("; pictures of up to {} tokens", model.vision->max_tokens);
  return line;
}

}  // namespace strata::detail
