#include "pool/engine_loader.hpp"

#include <algorithm>
#include <cstdlib>

#include "pool/replicas.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/model/identity.hpp"
#include "strata/os/cores.hpp"
#include "strata/runtime/model_runner.hpp"
#include "strata/runtime/plan/speed_model.hpp"

namespace strata::detail::serve {
namespace {

/// The cores for the engines to share: the physical cores, less those reserved for the server's threads.
/// Empty if there is one engine and nothing is reserved, so that the engine chooses for itself.
std::vector<int> engine_cores(const server_options& options) {
  if (options.pool.replicas == 1 && options.aux_cpus.empty()) return {};
  std::vector<int> cores = physical_cores();
  std::erase_if(cores, [&](int cpu) { return std::ranges::count(options.aux_cpus, cpu) > 0; });
  if (cores.empty())
    fail<usage_error>("{} leaves the model no core; name fewer, or leave the option out",
                      option_name("aux_cpus"));
  cores.resize(std::min<std::size_t>(cores.size(), usable_cores()));
  return cores;
}

/// Runs the user's `before_load` command, which typically stops another program to free the GPU. A failure
/// does not stop the load, because that program may not have been running.
void run_before_load(const std::string& command, const log_callback& log) {
  // NOLINTNEXTLINE(bugprone-command-processor): the owner wrote it for a shell, and no request can change it.
  if (!command.empty() && std::system(command.c_str()) != 0)
    log(fmt::format("Warning: {} failed; loading anyway", option_name("before_load")));
}

footprint footprint_of(const engine_plan& plan, int replicas) {
  const bool on_host = plan.device.is_host;
  // Mapped experts are in the page cache, which the system counts as free although the model needs it.
  const bool maps_experts = plan.store.storage == storage_kind::mmap && (on_host || !plan.complete);
  footprint taken{.ram = replicas * (plan.pinned_bytes + (on_host ? plan.device_bytes() : 0)) +
                         (maps_experts ? plan.expert_bytes : plan.store.ram_bytes)};
  for (const stage_plan& stage : plan.stages)
    if (!on_host) taken.vram = std::max<std::uint64_t>(taken.vram, stage.memory.device_bytes());
  return taken;
}

}  // namespace

engine_loader::engine_loader(const found_model& model, const server_options& options, server_hooks& hooks)
    : model_(model),
      options_(options),
      hooks_(hooks),
      digest_(detail::digest_of(*model.description.files.front())),
      shares_(options_per_replica(model.options, options.pool.replicas, engine_cores(options))) {}

bool engine_loader::fits_beside(const neighbours& others) const {
  try {
    const engine_plan plan = survey_machine(model_.path, share_beside(0, others), false).plan;
    const bool holds_all = plan.device.is_host
                               ? plan.expert_bytes <= plan.store.ram_bytes + plan.store.unplanned_ram
                               : plan.complete;
    const footprint own = footprint_of(plan, options_.pool.replicas);
    return holds_all || (others.only_embed && 2 * others.taken.vram <= own.vram &&
                         2 * others.taken.ram <= plan.store.available_ram);
  } catch (const std::exception&) {
    return false;
  }
}

engine_options engine_loader::share_beside(int replica, const neighbours& others) const {
  engine_options share = shares_[replica];
  share.detail_replicas = options_.pool.replicas;
  share.detail_room_for_conversations =
      options_.conversations.ram_bytes != 0 || !options_.conversations.folder.empty();
  if (others.ram_for_all == 0) return share;
  // The system cannot tell how much RAM is left, because it counts only the pages that have been touched.
  share.ram_limit =
      left_of(std::min(others.ram_for_all, share.ram_limit.value_or(UINT64_MAX)), others.taken.ram);
  if (share.vram_limit) share.vram_limit = left_of(*share.vram_limit, others.taken.vram);
  for (card_choice& card : share.cards)
    if (card.vram_limit) card.vram_limit = left_of(*card.vram_limit, others.taken.vram);
  return share;
}

std::vector<running_engine> engine_loader::open_all(std::optional<std::uint64_t> vram_reserve,
                                                    const neighbours& others) {
  others_ = others;
  run_before_load(options_.pool.before_load, options_.log);
  std::vector<any_engine> engines;
  engines.reserve(options_.pool.replicas);
  for (int replica = 0; replica < options_.pool.replicas; ++replica)
    engines.push_back(open(replica, vram_reserve));
  std::vector<running_engine> running;
  running.reserve(engines.size());
  for (any_engine& engine : engines)
    running.push_back(start(std::move(engine), static_cast<int>(running.size())));
  return running;
}

running_engine engine_loader::open_again(int replica, std::optional<std::uint64_t> vram_reserve) {
  return start(open(replica, vram_reserve), replica);
}

any_engine engine_loader::open(int replica, std::optional<std::uint64_t> vram_reserve) {
  if (detail::digest_of(model_file::open(model_.path)) != digest_)
    fail("{} is now another model; start the server again", model_.path.string());
  const std::shared_ptr<expert_store> shared = experts_.lock();
  any_engine engine = open_replica(shared, model_.path, options_for(replica, vram_reserve));
  const std::shared_ptr<expert_store>& own = engine.detail_runner().store();
  experts_ = own;
  taken_ = footprint_of(engine.detail_runner().plan(), options_.pool.replicas);
  if (own != shared)
    for (const std::string& warning : own->warnings()) options_.log("Warning: " + warning);
  return engine;
}

engine_options engine_loader::options_for(int replica, std::optional<std::uint64_t> vram_reserve) const {
  hooks_.before_opening(replica);
  engine_options share = share_beside(replica, others_);
  const std::uint64_t least_free = options_.pool.least_free_vram;
  if (share.device == device_kind::cpu || (!vram_reserve && least_free == 0)) return share;

  engine_options unbounded = share;
  unbounded.vram_limit = std::numeric_limits<std::uint64_t>::max();
  const engine_plan plan = survey_machine(model_.path, unbounded, false).plan;
  if (plan.device.is_host) return share;
  share.cards = cards_for(share);
  for (const stage_plan& stage : plan.stages) {
    const device_info& device = stage.memory.device;
    const std::uint64_t free = device.free_bytes + device.overhead_bytes;
    if (free < least_free)
      fail("{} has only {} free; close what is using it, or lower {}", device.name, format_bytes(free),
           option_name("min_free_vram_mib"));
    if (!vram_reserve) continue;
    card_choice& card = share.cards[stage.card];
    const std::uint64_t room =
        std::min(free - std::min(free, *vram_reserve), share.vram_limit.value_or(free)) /
        std::ranges::count(share.cards, card.index, &card_choice::index);
    card.vram_limit = std::min(room, card.vram_limit.value_or(room));
  }
  return share;
}

running_engine engine_loader::start(any_engine engine, int replica) const {
  const int replicas = options_.pool.replicas;
  prefix_cache_options conversations = options_.conversations;
  if (conversations.ram_bytes) *conversations.ram_bytes /= replicas;
  std::uint64_t& most = conversations.most_default_bytes;
  if (model_.options.ram_limit) most = std::min(most, engine.detail_runner().plan().store.unplanned_ram);
  most /= replicas;
  auto running = std::make_unique<service>(std::move(engine), std::move(conversations));
  options_.log((replicas == 1 ? "" : fmt::format("Replica {}: ", replica)) + running->facts().summary);
  return running;
}

}  // namespace strata::detail::serve
