#pragma once

#include "strata/runtime/decode/device_decode.hpp"
#include "strata/runtime/prefill/device_prefill.hpp"
#include "strata/runtime/stage/device_experts.hpp"
#include "strata/runtime/stage/device_kv.hpp"

namespace strata::detail {

/// The `stage` of one back end. It owns the loaded weights and the objects that do each of the stage's jobs.
template <backend Backend>
class device_stage final : public stage, private stage_logits {
 public:
  device_stage(const engine_options& options, const stage_plan& planned, const stage_memory<Backend>& taken,
               expert_store& store, int first_moe_layer, router<Backend> route, token_lookups& lookups)
      : loaded_(options, planned, taken, store, first_moe_layer, stage_router(std::move(route))),
        lookups_(lookups) {}

  stage_kv& kv() override { return kv_; }
  stage_experts& experts() override { return experts_; }
  stage_decode& decode() override { return decode_; }
  stage_draft& drafts() override { return decode_; }
  stage_logits& output() override { return *this; }

  std::unique_ptr<stage_prefill> open_prefill(const prefill_size& size, std::size_t spare) override {
    const auto layout =
        plan_prefill(loaded_.model, loaded_.plan, loaded_.sizes, size, arena_.lendable(spare));
    if (!layout) return nullptr;
    arena_.take_turn();
    return std::make_unique<device_prefill<Backend>>(loaded_, arena_, prefill_planner_, lookups_, *layout,
                                                     size.context);
  }

  engine_counters& counters() override { return loaded_.counters; }

  void recover() override {
    decode_.abandon();
    loaded_.finish_queues();
    if (!loaded_.plan.complete) loaded_.cache.clear();
  }

  std::vector<std::pair<std::string, double>> profile(const std::function<void()>& work) override {
    if constexpr (profiling_backend<Backend>) device_.start_profile();
    work();
    if constexpr (profiling_backend<Backend>) return device_.finish_profile();
    return {};
  }

 private:
  const best_logits& best(int row) const override { return loaded_.pinned.best[row]; }

  std::span<const float> logits(int row) override {
    const std::size_t count = loaded_.model.shape.vocabulary;
    device_.copy(queue::compute, loaded_.pinned.logits, loaded_.step.logits + row * count,
                 sizeof(float) * count);
    device_.wait(device_.mark(queue::compute));
    return {loaded_.pinned.logits, count};
  }

  /// Routes by the engine's policy, except in the steps of a request that has its own. The forward pass
  /// counts MoE layers from the stage's first, so this converts to the whole model's numbers for the policy.
  router<Backend> stage_router(router<Backend> usual) {
    return [this, route = std::move(usual)](Backend& device, const window& rows, routed_layer layer) {
      layer.moe_layer += loaded_.first_moe_layer;
      if (request_routing_) return device.route(rows, layer, *request_routing_);
      route(device, rows, layer);
    };
  }

  std::optional<routing::tunable> request_routing_;
  loaded_stage<Backend> loaded_;
  token_lookups& lookups_;
  Backend& device_ = *loaded_.device;
  stage_arena<Backend> arena_{loaded_};
  miss_planner prefill_planner_ = loaded_.make_planner();
  device_kv<Backend> kv_{loaded_, arena_};
  device_experts<Backend> experts_{loaded_, arena_};
  device_decode<Backend> decode_{loaded_, arena_, request_routing_};
};

}  // namespace strata::detail
