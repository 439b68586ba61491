#pragma once

// A stage's allocations, and the loading of its weights and expert cache.

#include "strata/core/error.hpp"
#include "strata/model/weights.hpp"
#include "strata/moe/offload/tiers.hpp"
#include "strata/runtime/plan/bandwidths.hpp"
#include "strata/runtime/plan/engine_plan.hpp"

namespace strata::detail {

/// A `Layout` of buffers, together with the allocation from which they were carved.
template <class Layout>
struct carved : Layout {
  template <class... Args>
  explicit carved(const memory& given, const Args&... args) : carved(carver(given.get()), given, args...) {}

  memory block;

 private:
  template <class... Args>
  carved(carver&& room, const memory& given, const Args&... args) : Layout(room, args...), block(given) {}
};

/// The allocations of one stage's memory plan. They are made before any expert is pinned, because on Windows
/// allocations fail once the limit on pinned RAM has been reached.
template <backend Backend>
struct stage_memory {
  stage_memory(std::shared_ptr<Backend> own, const memory_plan& plan)
      : device(std::move(own)),
        dense(device->allocate(plan.dense_bytes)),
        step(device->allocate(plan.step_bytes)),
        arena(device->allocate(plan.arena_bytes)),
        pinned(device->allocate_pinned(plan.pinned_bytes)) {}

  std::shared_ptr<Backend> device;
  memory dense, step, arena, pinned;
};

/// A stage's resources after loading: its dense weights, its buffers, and its expert cache filled from the
/// usage profile.
template <backend Backend>
class loaded_stage {
 public:
  /// The stage's MoE layers are those of `store` from index `first` on.
  loaded_stage(engine_options given, const stage_plan& planned, const stage_memory<Backend>& taken,
               expert_store& store, int first, router<Backend> route)
      : options(std::move(given)),
        model(planned.model),
        plan(planned.memory),
        first_moe_layer(first),
        device(taken.device),
        weights(taken.dense, model, sizes),
        step(taken.step, model, sizes, plan),
        pinned(taken.pinned, model, plan),
        arena(taken.arena),
        storage(store.view_from(first_moe_layer)),
        cache(model.experts, plan.slots, arena.get() + plan.cache_offset, pinned.inputs.table,
              with_first_layer(options.eviction, first_moe_layer)),
        tiers{*device, model.experts, *storage, cache, pinned.exchange, std::move(route)},
        pcie_rate(measure_pcie()),
        store_(store) {
    weights.load(*device, model, options.progress);
    if (const vision_description* tower = model.own_tower())
      pinned.tower.load(
          *tower, [&](int count, const std::function<void(int)>& task) { device->for_each(count, task); },
          options.progress);
    share_biases_with_host();
    fill_cache();
  }

  loaded_stage(const loaded_stage&) = delete;
  loaded_stage& operator=(const loaded_stage&) = delete;

  ~loaded_stage() {
    try {
      save_profile();
      finish_queues();
    } catch (const error&) {  // NOLINT(bugprone-empty-catch): a failed device no longer accesses the buffers
    }
  }

  void finish_queues() {
    device->wait(device->mark(queue::compute));
    tiers.uploader.drain();
    if (since_saving_.seconds() > seconds_between_saves) save_profile();
  }

  miss_planner make_planner() const {
    return {model.experts, pcie_rate, plan.tiered ? options.pcie_fraction : 0.0};
  }

  const engine_options options;
  const model_description model;
  const memory_plan plan;
  const int first_moe_layer;
  const std::shared_ptr<Backend> device;
  const backend_sizes sizes = backend_sizes::of<Backend>();
  carved<dense_weights> weights;
  carved<step_memory> step;
  carved<pinned_memory> pinned;
  memory arena;
  std::unique_ptr<any_storage> storage;
  expert_cache cache;
  expert_tiers<Backend> tiers;
  double pcie_rate;
  engine_counters counters;

 private:
  static constexpr double seconds_between_saves = 300;

  void save_profile() {
    since_saving_.restart();
    if (plan.complete) return;  // The host does not see decode's selections, so it has no usage data.
    expert_profile layers;
    for (int moe_layer = 0; moe_layer < std::ssize(model.experts); ++moe_layer)
      layers.push_back(cache.usage(moe_layer).profile());
    store_.remember(first_moe_layer, layers);
  }

  double measure_pcie() {
    if (!plan.tiered) return 1;
    const std::size_t bytes = std::min(bounce_slots * largest_expert(model.experts), plan.arena_bytes);
    return copy_rate(*device, arena.get(), pinned.exchange.upload_bounce, bytes);
  }

  /// Expert biases and scales are dense weights, but the CPU needs those of gate and up for the experts that
  /// it runs.
  void share_biases_with_host() {
    float* next = pinned.biases;
    const auto on_host = [&](weight_id id) -> const float* {
      if (!id || plan.device.is_host) return weights.floats(id);
      const std::size_t count = static_cast<std::size_t>(weights[id].rows) * weights[id].columns;
      device->download(next, weights.floats(id), sizeof(float) * count);
      return std::exchange(next, next + count);
    };
    for (const routed_feed_forward* routed : model.routed_feed_forwards()) {
      const expert_biases own{on_host(routed->gate_biases), on_host(routed->up_biases),
                              on_host(routed->gate_scales), on_host(routed->up_scales)};
      if (!own.any()) continue;
      tiers.host_biases.resize(model.experts.size());
      tiers.host_biases[routed->moe_layer] = own;
    }
  }

  void fill_cache() {
    const auto moe_layers = static_cast<int>(model.experts.size());
    for (int moe_layer = 0; moe_layer < moe_layers; ++moe_layer)
      cache.usage(moe_layer).resume(store_.profile_of(first_moe_layer + moe_layer));
    // Core slots have no copy in RAM, so they should rarely be evicted. Put them beyond the KV pages of a
    // typical conversation, and as far as possible from the back, where prefills borrow.
    if (!plan.complete && moe_layers > 0)
      cache.set_core(arena.get() + std::min(plan.usual_kv_bytes, plan.cache_bytes / 10),
                     std::min(store_.plan().core_slots, most_core_slots(model, plan)),
                     model.trunk_moe_layers());
    for (int moe_layer = 0; moe_layer < moe_layers && plan.slots > 0; ++moe_layer) {
      tiers.fill_empty_slots(moe_layer);
      if (options.progress)
        options.progress("Filling the cache", plan.cache_bytes * (moe_layer + 1) / moe_layers,
                         plan.cache_bytes);
    }
    finish_queues();
    device->copy(queue::compute, static_cast<void*>(step.inputs.table),
                 static_cast<const void*>(pinned.inputs.table), sizeof(void*) * plan.experts);
    finish_queues();
  }

  expert_store& store_;
  stopwatch since_saving_;
};

}  // namespace strata::detail
