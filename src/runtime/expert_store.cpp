#include "strata/runtime/expert_store.hpp"

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/stopwatch.hpp"
#include "strata/os/memory.hpp"
#include "strata/os/process.hpp"
#include "strata/storage/choice.hpp"
#include "strata/storage/pack.hpp"
#include "strata/storage/ram_tier.hpp"

namespace strata::detail {
namespace {

/// The RAM that experts must leave free: 1 GiB for the operating system, and the rest for the driver's CUDA
/// graphs and for the rows read from the embedding tables.
constexpr std::uint64_t system_reserve = 1664 * mib;

/// Enough read buffers for a prefill to keep the disk busy while a layer is being computed.
constexpr int streaming_slots = 128;

/// Returns the number of RAM buffers for experts read from disk. If the CPU may compute a large share of a
/// prefill, it needs one for each of a layer's experts, since it holds them until the span's last chunk is
/// done.
int transit_slots_for(const model_description& model, const engine_options& options,
                      const memory_plan& engine) {
  const int count = model.shape.experts.count;
  return engine.tiered && !options.pcie_fraction ? std::min(count, streaming_slots) : count;
}

/// Returns the RAM for one snapshot of a full context with three recurrent-state checkpoints, up to 2 GiB.
std::uint64_t conversation_bytes(const model_description& model, const memory_plan& engine) {
  return std::min<std::uint64_t>(engine.kv_bytes + engine.kv_offload_bytes + 3 * model.state_bytes, 2 * gib);
}

/// Returns the most RAM that experts may pin. On Windows the budget for pinned memory shrinks as VRAM fills,
/// and the driver needs part of it too. Users of Niko1221/Strata found that 4 GiB must be left.
std::uint64_t pin_limit_for(const engine_options& options, const memory_plan& engine) {
  if (!engine.device.pin_budget) return UINT64_MAX;
  const std::uint64_t budget = *engine.device.pin_budget;
  return left_of(budget - std::min(4 * gib, budget / 4), options.detail_replicas * engine.pinned_bytes);
}

/// Returns the total size of one expert from each MoE layer, not counting the draft layer.
std::uint64_t bytes_across(const model_description& model) {
  std::uint64_t bytes = 0;
  for (const layer_experts& moe_layer : std::span(model.experts).first(model.trunk_moe_layers()))
    bytes += moe_layer.shape.packed_bytes();
  return bytes;
}

std::vector<const file*> shards_of(const model_description& model) {
  std::vector<const file*> shards;
  for (const auto& source : model.files)
    for (int shard = 0; shard < source->shard_count(); ++shard) shards.push_back(&source->shard(shard));
  return shards;
}

}  // namespace

expert_store_plan plan_expert_store(const model_description& model, const engine_options& options,
                                    const memory_plan& engine, std::uint64_t available_ram) {
  const std::uint64_t replicas = options.detail_replicas;
  const std::uint64_t taken =
      process_reserve +
      replicas * (engine.pinned_bytes + (engine.device.is_host ? engine.device_bytes() : 0));
  if (taken > available_ram)
    fail("the engine's buffers need {} of RAM but may have only {}; free some RAM or raise {}",
         format_bytes(taken), format_bytes(available_ram), option_name("ram_limit"));
  if (model.experts.empty())
    return {storage_kind::mmap, "there are no experts", available_ram, available_ram - taken};

  // RAM that `ram_limit` keeps the engine from using counts towards the system's reserve.
  const std::uint64_t beyond_limit = options.ram_limit ? left_of(available_memory(), available_ram) : 0;
  const std::uint64_t reserve =
      left_of(std::min<std::uint64_t>(system_reserve, engine.expert_bytes), beyond_limit) +
      (options.detail_room_for_conversations ? replicas * conversation_bytes(model, engine) : 0);
  const int transit_slots = transit_slots_for(model, options, engine);
  const int core_slots = most_core_slots(model, engine);
  const expert_part& part = model.experts.front().parts.front();
  const auto is_cached = [](const file& shard) { return is_mostly_cached(shard, 0, shard.size()); };
  const storage_facts facts{
      .experts = engine.expert_bytes,
      .device_core = core_slots * bytes_across(model),
      .device_holds_all = engine.complete,
      .spare_ram = left_of(available_ram, taken + reserve),
      .overhead = ram_tier::overhead_bytes(model.experts, transit_slots),
      .budget = options.ram_budget,
      .in_ram = !model.files.front()->is_header_only() &&
                are_in_ram(std::span(model.experts).first(model.trunk_moe_layers()), is_cached),
      .drive = probe_drive(*part.source)};
  const storage_choice choice = choose_storage(options.storage, facts);
  const std::uint64_t left_out =
      ceil_div(facts.experts - choice.budget, std::max<std::uint64_t>(1, bytes_across(model)));
  return {.storage = choice.kind,
          .reason = choice.reason,
          .available_ram = available_ram,
          .unplanned_ram = left_of(available_ram, taken + choice.ram_bytes),
          .ram_bytes = choice.ram_bytes,
          .budget = choice.budget,
          .pin_limit = pin_limit_for(options, engine),
          .pin_headroom = engine.device.is_host ? 0 : std::min(256 * mib, choice.ram_bytes / 32),
          .transit_slots = choice.has_transit ? transit_slots : 0,
          .core_slots = static_cast<int>(std::min<std::uint64_t>(core_slots, left_out)),
          .drive = facts.drive};
}

std::string_view name_of(storage_kind storage) {
  constexpr std::string_view names[] = {"auto", "mmap", "unbuffered", "cached-overlapped", "resident"};
  return names[static_cast<int>(storage)];
}

/// A stage's access to the shared storage. It offsets layer numbers, and serializes calls with a mutex.
class expert_store::view final : public any_storage {
 public:
  view(expert_store& store, int first_moe_layer) : store_(store), first_moe_layer_(first_moe_layer) {}

  void submit(std::span<const expert_id> batch, read_purpose why) override {
    locked()->submit(to_global(batch), why);
  }
  bool ready(expert_id id) override { return locked()->ready(to_global(id)); }
  expert_lease take(expert_id id, read_purpose why) override { return locked()->take(to_global(id), why); }

  void anticipate(std::span<const expert_id> predictions, read_purpose why) override {
    locked()->anticipate(to_global(predictions), why);
  }
  void rank(int layer, std::span<const float> worth) override {
    locked()->rank(layer + first_moe_layer_, worth);
  }
  bool is_pinned(expert_id id) override { return locked()->is_pinned(to_global(id)); }
  void verify() override { locked()->verify(); }
  std::uint64_t count_drive_bytes() override { return locked()->count_drive_bytes(); }

  /// Does not wait for the mutex: the thread that holds it is already advancing the reads.
  bool poll() override {
    const std::unique_lock lock(store_.storage_mutex_, std::try_to_lock);
    return !lock || store_.storage_->poll();
  }

 private:
  struct locked_storage {
    std::lock_guard<std::mutex> lock;
    any_storage* storage;

    any_storage* operator->() const { return storage; }
  };

  locked_storage locked() { return {std::lock_guard(store_.storage_mutex_), store_.storage_.get()}; }

  expert_id to_global(expert_id id) const { return {id.layer + first_moe_layer_, id.index}; }

  std::span<const expert_id> to_global(std::span<const expert_id> ids) {
    batch_.clear();
    for (const expert_id id : ids) batch_.push_back(to_global(id));
    return batch_;
  }

  expert_store& store_;
  int first_moe_layer_;
  std::vector<expert_id> batch_;
};

expert_store::expert_store(model_description model, expert_store_plan plan, storage_factory make,
                           const decltype(storage_context::pin)& pin,
                           decltype(storage_context::for_each) for_each, const engine_options& options)
    : model_(std::move(model)), plan_(std::move(plan)), profile_path_(options.expert_profile) {
  const int count = model_.shape.experts.count;
  for (const file* shard : shards_of(model_)) files_.emplace_back(*shard);
  if (!model_.experts.empty()) adopt_pack(options.progress);
  if (pack_) files_.emplace_back(*pack_);
  if (!profile_path_.empty()) profile_ = read_profile(profile_path_, count);
  if (profile_.size() < model_.experts.size())
    profile_.resize(model_.experts.size(), {0, std::vector<float>(count)});
  try {
    if (!profile_path_.empty()) write_profile(profile_path_, profile_);
  } catch (const error& problem) {
    warnings_.push_back(fmt::format(
        "the expert profile cannot be saved, so the next start will have a cold cache: {}", problem.what()));
  }

  std::uint64_t pinned = 0;
  bool refused = false;
  const auto pin_within_limit = [&](std::byte* pages, std::size_t bytes) -> memory {
    if (pinned + bytes > plan_.pin_limit) return nullptr;
    memory granted = pin(pages, bytes);
    pinned += granted ? bytes : 0;
    refused = refused || !granted;
    return granted;
  };

  const stopwatch watch;
  storage_ = make({.catalogue = model_.experts,
                   .pin = pin_within_limit,
                   .for_each = std::move(for_each),
                   .progress = options.progress,
                   .budget = plan_.budget,
                   .transit_slots = plan_.transit_slots,
                   .worth = initial_priorities(),
                   .warn = [this](std::string_view text) { warn(text); }});
  if (refused)
    warn(fmt::format("the driver would pin only {} of RAM, so the CPU has more of the work",
                     format_bytes(pinned)));
  if (plan_.storage == storage_kind::mmap) return;
  std::string slowness = diagnose_load(plan_.budget, watch.seconds(), plan_.drive, reads_have_low_priority());
  if (!slowness.empty()) warnings_.push_back(std::move(slowness));
}

void expert_store::adopt_pack(const progress_callback& progress) {
  const std::filesystem::path path = model_.files.front()->shard(0).path().parent_path() / pack_name;
  if (std::error_code unreachable; !std::filesystem::exists(path, unreachable)) return;
  try {
    pack_ = open_pack(path, model_.experts, progress);
  } catch (const error& problem) {
    warnings_.push_back(fmt::format("the pack is not used: {}", problem.what()));
  }
}

/// Returns each expert's initial priority for staying in RAM, which is its frequency in the profile. A
/// layer's most frequent experts will start in the GPU cache's core slots, so they are marked as needing no
/// RAM.
std::vector<std::vector<float>> expert_store::initial_priorities() const {
  std::vector<std::vector<float>> worth;
  for (int moe_layer = 0; moe_layer < std::ssize(model_.experts); ++moe_layer) {
    std::vector<float>& layer = worth.emplace_back(profile_[moe_layer].frequency);
    if (moe_layer >= model_.trunk_moe_layers()) continue;
    for (const int expert : worthiest(layer, plan_.core_slots)) layer[expert] = kept_by_device;
  }
  return worth;
}

std::string expert_store::changed_file() const {
  for (const file_watch& each : files_)
    if (std::string problem = each.problem(); !problem.empty()) return problem;
  return {};
}

bool expert_store::serves(const model_description& later) const {
  const auto stamp = [](const file* shard) { return stamp_of(*shard); };
  return changed_file().empty() && std::ranges::equal(shards_of(model_), shards_of(later), {}, stamp, stamp);
}

std::unique_ptr<any_storage> expert_store::view_from(int first_moe_layer) {
  return std::make_unique<view>(*this, first_moe_layer);
}

layer_profile expert_store::profile_of(int moe_layer) {
  const std::lock_guard lock(profile_mutex_);
  return profile_[moe_layer];
}

void expert_store::remember(int first_moe_layer, const expert_profile& layers) {
  const std::lock_guard lock(profile_mutex_);
  std::ranges::copy(layers, profile_.begin() + first_moe_layer);
  try {
    if (!profile_path_.empty()) write_profile(profile_path_, profile_);
  } catch (const error&) {  // NOLINT(bugprone-empty-catch): the next start merely has a colder cache
  }
}

}  // namespace strata::detail
