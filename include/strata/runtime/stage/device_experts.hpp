#pragma once

#include "strata/moe/offload/refill.hpp"
#include "strata/runtime/stage/arena.hpp"
#include "strata/runtime/stage/stage.hpp"

namespace strata::detail {

/// Implements `stage_experts`, the scheduler's access to the expert cache, for one back end.
template <backend Backend>
class device_experts final : public stage_experts {
 public:
  device_experts(loaded_stage<Backend>& loaded, stage_arena<Backend>& arena)
      : loaded_(loaded), model_(loaded.model), arena_(arena) {}

  void map(std::vector<expert_place>& places) override {
    for (int moe_layer = 0; moe_layer < std::ssize(model_.experts); ++moe_layer)
      for (int expert = 0; expert < model_.shape.experts.count; ++expert) {
        const expert_id id{moe_layer, expert};
        const auto outside = [&] {
          return loaded_.storage->ready(id) ? expert_place::ram : expert_place::drive;
        };
        places.push_back(loaded_.cache.find(id) ? expert_place::cache : outside());
      }
  }

  void refill(double seconds) override {
    if (loaded_.plan.complete || !loaded_.cache.has_slots()) return;
    arena_.take_turn();
    const double each = seconds / static_cast<double>(model_.experts.size());
    for (int moe_layer = 0; moe_layer < std::ssize(model_.experts); ++moe_layer)
      loaded_.counters.prompt.fill_bytes += detail::refill(loaded_.tiers, moe_layer, each, loaded_.pcie_rate);
    loaded_.finish_queues();
  }

  void save_usage(std::vector<float>& usage) const override {
    for (int moe_layer = 0; moe_layer < std::ssize(model_.experts); ++moe_layer)
      for (int expert = 0; expert < model_.shape.experts.count; ++expert)
        usage.push_back(loaded_.cache.usage(moe_layer).scores()[expert]);
  }

  std::span<const float> restore_usage(std::span<const float> usage) override {
    const std::size_t count = model_.shape.experts.count;
    for (int moe_layer = 0; moe_layer < std::ssize(model_.experts); ++moe_layer, usage = usage.subspan(count))
      loaded_.cache.usage(moe_layer).recall(usage.first(count));
    return usage;
  }

 private:
  loaded_stage<Backend>& loaded_;
  const model_description& model_;
  stage_arena<Backend>& arena_;
};

}  // namespace strata::detail
