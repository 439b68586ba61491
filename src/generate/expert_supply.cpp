#include "strata/generate/expert_supply.hpp"

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail {
namespace {

constexpr std::uint64_t system_reserve = 2 * gib;  // Of RAM, before `auto` keeps all experts there.

}  // namespace

supply_plan plan_supply(const model_description& /*model*/, const engine_options& options,
                        const memory_plan& engine, std::uint64_t available_ram) {
  const std::uint64_t taken =
      engine.pinned_bytes + process_reserve + (engine.device.is_host ? engine.device_bytes() : 0);
  if (taken > available_ram)
    fail("the engine's buffers need {} of RAM but may have only {}; free some RAM or raise --ram-limit",
         format_bytes(taken), format_bytes(available_ram));
  const std::uint64_t room = available_ram - taken;
  const std::string sizes =
      fmt::format("{} of experts, {} of RAM to spare", format_bytes(engine.expert_bytes), format_bytes(room));
  supply_plan plan{options.storage, "as asked", available_ram};
  if (options.storage == storage_kind::resident && engine.expert_bytes > room)
    fail("the experts do not fit in RAM ({}); use --storage mmap, free some RAM or raise --ram-limit", sizes);
  if (options.storage == storage_kind::automatic) {
    const bool fits =
        engine.expert_bytes + std::min<std::uint64_t>(system_reserve, engine.expert_bytes) <= room;
    plan.storage = fits && !engine.complete ? storage_kind::resident : storage_kind::mmap;
    plan.reason = engine.complete ? "no expert is read after the start" : sizes;
  }
  plan.ram_bytes = plan.storage == storage_kind::resident ? engine.expert_bytes : 0;
  return plan;
}

std::string_view name_of(storage_kind storage) {
  constexpr std::string_view names[] = {"auto", "mmap", "unbuffered", "cached-overlapped", "resident"};
  return names[static_cast<int>(storage)];
}

class expert_supply::view final : public any_storage {
 public:
  view(expert_supply& supply, int first_bank) : supply_(supply), first_bank_(first_bank) {}

  void submit(std::span<const expert_id> batch, read_purpose why) override {
    batch_.clear();
    for (const expert_id id : batch) batch_.push_back(in_whole(id));
    const std::lock_guard lock(supply_.turn_);
    supply_.storage_->submit(batch_, why);
  }

  bool ready(expert_id id) override {
    const std::lock_guard lock(supply_.turn_);
    return supply_.storage_->ready(in_whole(id));
  }

  expert_lease take(expert_id id, read_purpose why) override {
    const std::lock_guard lock(supply_.turn_);
    return supply_.storage_->take(in_whole(id), why);
  }

 private:
  expert_id in_whole(expert_id id) const { return {id.layer + first_bank_, id.index}; }

  expert_supply& supply_;
  int first_bank_;
  std::vector<expert_id> batch_;
};

expert_supply::expert_supply(model_description model, supply_plan plan, storage_factory make,
                             decltype(storage_context::pin) pin, decltype(storage_context::for_each) for_each,
                             const engine_options& options)
    : model_(std::move(model)),
      plan_(std::move(plan)),
      context_{model_.experts, std::move(pin), std::move(for_each), options.progress},
      storage_(make(context_)) {}

std::unique_ptr<any_storage> expert_supply::view_from(int first_bank) {
  return std::make_unique<view>(*this, first_bank);
}

}  // namespace strata::detail
