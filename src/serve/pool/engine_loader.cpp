#include "opener.hpp"

#include <algorithm>
#include <cstdlib>

#include "common/console.hpp"
#include "replicas.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/model/identity.hpp"
#include "strata/os/cores.hpp"
#include "strata/runtime/model_runner.hpp"
#include "strata/runtime/plan/speed_model.hpp"

namespace strata::app {
namespace {

/// Empty if one engine may choose for itself.
std::vector<int> engine_cores(const server_options& options) {
  if (options.life.replicas == 1 && options.aux_cpus.empty()) return {};
  std::vector<int> cores = detail::physical_cores();
  std::erase_if(cores, [&](int cpu) { return std::ranges::count(options.aux_cpus, cpu) > 0; });
  if (cores.empty())
    detail::fail<usage_error>("--aux-cpus leaves the model no core; name fewer, or leave the option out");
  cores.resize(std::min<std::size_t>(cores.size(), detail::usable_cores()));
  return cores;
}

/// Its failure does not stop the load: the program that it would have asked to leave may not be running.
void run_before_load(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): the owner wrote it for a shell, and no request can change it.
  if (!command.empty() && std::system(command.c_str()) != 0)
    note("Warning: --before-load failed; loading anyway");
}

}  // namespace

engine_opener::engine_opener(const found_model& model, const server_options& options, server_hooks& hooks)
    : model_(model),
      options_(options),
      hooks_(hooks),
      digest_(detail::digest_of(*model.description.files.front())),
      shares_(share_out(model.options, options.life.replicas, engine_cores(options))) {}

std::vector<running_engine> engine_opener::open_all(std::optional<std::uint64_t> vram_reserve) {
  run_before_load(options_.life.before_load);
  std::vector<any_engine> engines;
  engines.reserve(options_.life.replicas);
  for (int replica = 0; replica < options_.life.replicas; ++replica)
    engines.push_back(open(replica, vram_reserve));
  std::vector<running_engine> running;
  running.reserve(engines.size());
  for (any_engine& engine : engines)
    running.push_back(start(std::move(engine), static_cast<int>(running.size())));
  return running;
}

running_engine engine_opener::open_again(int replica, std::optional<std::uint64_t> vram_reserve) {
  return start(open(replica, vram_reserve), replica);
}

any_engine engine_opener::open(int replica, std::optional<std::uint64_t> vram_reserve) {
  if (detail::digest_of(detail::model_file::open(model_.path)) != digest_)
    detail::fail("{} is now another model; start the server again", model_.path.string());
  const std::shared_ptr<detail::expert_store> shared = experts_.lock();
  any_engine engine = detail::open_replica(shared, model_.path, options_for(replica, vram_reserve));
  const std::shared_ptr<detail::expert_store>& own = engine.detail_runner().store();
  experts_ = own;
  if (own != shared)
    for (const std::string& warning : own->warnings()) note("Warning: " + warning);
  return engine;
}

engine_options engine_opener::options_for(int replica, std::optional<std::uint64_t> vram_reserve) const {
  hooks_.before_opening(replica);
  engine_options share = shares_[replica];
  share.detail_replicas = options_.life.replicas;
  share.detail_room_for_conversations =
      options_.conversations.ram_bytes != 0 || !options_.conversations.folder.empty();
  const std::uint64_t least_free = options_.life.least_free_vram;
  if (share.device == device_kind::cpu || (!vram_reserve && least_free == 0)) return share;

  engine_options unbounded = share;
  unbounded.vram_limit = std::numeric_limits<std::uint64_t>::max();
  const detail::engine_plan plan = detail::survey_machine(model_.path, unbounded).plan;
  if (plan.device.is_host) return share;
  share.cards = detail::cards_for(share);
  for (const detail::stage_plan& stage : plan.stages) {
    const detail::device_info& device = stage.memory.device;
    const std::uint64_t free = device.free_bytes + device.overhead_bytes;
    if (free < least_free)
      detail::fail("{} has only {} free; close what is using it, or lower --min-free-vram-mib", device.name,
                   detail::format_bytes(free));
    if (!vram_reserve) continue;
    card_choice& card = share.cards[stage.card];
    const std::uint64_t room =
        std::min(free - std::min(free, *vram_reserve), share.vram_limit.value_or(free)) /
        std::ranges::count(share.cards, card.index, &card_choice::index);
    card.vram_limit = std::min(room, card.vram_limit.value_or(room));
  }
  return share;
}

running_engine engine_opener::start(any_engine engine, int replica) const {
  const int replicas = options_.life.replicas;
  detail::prefix_cache_options conversations = options_.conversations;
  if (conversations.ram_bytes) *conversations.ram_bytes /= replicas;
  std::uint64_t& most = conversations.most_default_bytes;
  if (model_.options.ram_limit) most = std::min(most, engine.detail_runner().plan().store.unplanned_ram);
  most /= replicas;
  auto running = std::make_unique<detail::service>(std::move(engine), std::move(conversations));
  note((replicas == 1 ? "" : fmt::format("Replica {}: ", replica)) + running->facts().summary);
  return running;
}

}  // namespace strata::app
