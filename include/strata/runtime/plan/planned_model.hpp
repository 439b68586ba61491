#pragma once

#include <map>

#include "strata/os/memory.hpp"
#include "strata/runtime/model_runner.hpp"
#include "strata/runtime/stage/device_stage.hpp"

namespace strata::detail {

/// The first half of loading: reads a model's description, opens its devices and plans its memory. Nothing
/// large is allocated until `load`.
template <backend Backend>
class planned_model {
 public:
  /// A replica passes another engine's expert store as `shared`. It is used unless the files have changed
  /// since.
  planned_model(const std::filesystem::path& path, engine_options given,
                std::shared_ptr<expert_store> shared = nullptr)
      : options(std::move(given)), store_(std::move(shared)) {
    model_description model = describe_model(path, options);
    if (store_ && !store_->serves(model)) store_ = nullptr;
    const std::vector<opened_card> cards = open_cards();
    plan = plan_engine(std::move(model), options, cards, available_memory(), backend_sizes::of<Backend>(),
                       store_ ? &store_->plan() : nullptr);
  }

  Backend& first_device() const { return *devices_.front(); }

  /// Allocates all the planned memory and loads the weights into it.
  std::unique_ptr<model_runner> load(storage_factory storage, const router<Backend>& route) && {
    const auto for_each = [device = devices_.front()](int count, const std::function<void(int)>& task) {
      device->for_each(count, task);
    };
    std::map<int, stage_memory<Backend>> taken;
    for (const stage_plan& planned : plan.stages)
      taken.try_emplace(planned.card, devices_[planned.card], planned.memory);
    if (!store_) {
      // This pinned block is held while the experts are pinned, and then freed. Even if the driver reaches
      // its pinning limit earlier than it reported, it then has room for its own needs, such as CUDA graphs.
      const memory headroom = first_device().allocate_pinned(plan.store.pin_headroom);
      store_ = std::make_shared<expert_store>(
          plan.model, plan.store, storage,
          [&](std::byte* pages, std::size_t bytes) { return first_device().pin(pages, bytes); },
          [&](int count, const std::function<void(int)>& task) { for_each(count, task); }, options);
    }
    const auto make_stage = [&](const stage_plan& planned, int first_moe_layer, token_lookups& lookups) {
      return std::make_unique<device_stage<Backend>>(options, planned, taken.at(planned.card), *store_,
                                                     first_moe_layer, route, lookups);
    };
    return std::make_unique<model_runner>(std::move(plan), options, store_, for_each, make_stage);
  }

  engine_options options;
  engine_plan plan;

 private:
  std::vector<opened_card> open_cards() {
    const std::vector<card_choice> choices = cards_for(options);
    std::shared_ptr<void> threads;
    std::vector<opened_card> cards;
    for (const card_choice& choice : choices) {
      Backend& device = *devices_.emplace_back(std::make_shared<Backend>(
          backend_options{options.threads, options.isa, choice.index, options.cores, &threads}));
      opened_card& card = cards.emplace_back(opened_card{choice, device.info()});
      if (choices.size() > 1)
        card.bytes_per_second = card.device.is_host ? 50e9 : own_memory_rate(device, 256 * mib);
    }
    return cards;
  }

  std::shared_ptr<expert_store> store_;
  std::vector<std::shared_ptr<Backend>> devices_;
};

}  // namespace strata::detail
