#pragma once

#include "strata/core/error.hpp"
#include "strata/experts/ladder.hpp"
#include "strata/generate/bandwidths.hpp"
#include "strata/generate/engine_plan.hpp"
#include "strata/model/weights.hpp"
#include "strata/os/pages.hpp"

namespace strata::detail {

/// One allocation, and the layout carved from it.
template <class Layout>
struct carved : Layout {
  template <class... Args>
  explicit carved(const memory& given, const Args&... args) : carved(carver(given.get()), given, args...) {}

  memory block;

 private:
  template <class... Args>
  carved(carver&& room, const memory& given, const Args&... args) : Layout(room, args...), block(given) {}
};

/// Everything that one stage's plan provides for, taken and filled.
template <backend Backend>
class loaded_model {
 public:
  /// The stage's experts are those of `supply` from `first` on.
  loaded_model(engine_options given, const stage_plan& planned, std::shared_ptr<Backend> own,
               const memory& own_pinned, expert_supply& supply, int first, router<Backend> route)
      : options(std::move(given)),
        model(planned.model),
        plan(planned.memory),
        first_bank(first),
        device(std::move(own)),
        weights(device->allocate(plan.dense_bytes), model, sizes),
        step(device->allocate(plan.step_bytes), model, sizes, plan),
        pinned(own_pinned, model, plan),
        arena(device->allocate(plan.arena_bytes)),
        storage(supply.view_from(first_bank)),
        cache(model.experts, plan.slots, arena.get() + plan.cache_offset, pinned.inputs.table),
        ladder{*device, model.experts, *storage, cache, pinned.exchange, std::move(route)},
        link_rate(measure_link()),
        supply_(supply) {
    weights.load(*device, model, options.progress);
    fill_cache();
  }

  loaded_model(const loaded_model&) = delete;
  loaded_model& operator=(const loaded_model&) = delete;

  ~loaded_model() {
    try {
      save_profile();
      finish_queues();
    } catch (const error&) {  // NOLINT(bugprone-empty-catch): a device that has failed reads no more memory
    }
  }

  void finish_queues() {
    device->wait(device->mark(queue::compute));
    ladder.uploader.drain();
    if (since_saving_.seconds() > seconds_between_saves) save_profile();
  }

  /// Copies into the device, once its compute queue has finished.
  void load(std::byte* to, const std::byte* from, std::size_t bytes) {
    device->hold(queue::transfer, device->mark(queue::compute));
    device->copy(queue::transfer, to, from, bytes);
    device->wait(device->mark(queue::transfer));
  }

  /// Copies out of the device, once its compute queue has finished. The RAM is fresh, and the faults that
  /// bring it in cost far more than the link, so the bytes pass through pinned memory to all the host's
  /// threads.
  void save(std::byte* to, const std::byte* from, std::size_t bytes) {
    const std::span<std::byte> passage = pinned.passage;
    device->hold(queue::transfer, device->mark(queue::compute));
    for (std::size_t done = 0; done < bytes; done += passage.size()) {
      const std::size_t part = std::min(passage.size(), bytes - done);
      device->copy(queue::transfer, passage.data(), from + done, part);
      device->wait(device->mark(queue::transfer));
      const std::size_t piece =
          part > 4 * page_buffer::huge_page_size ? page_buffer::huge_page_size : 128 * kib;
      device->for_each(static_cast<int>(ceil_div(part, piece)), [&](int index) {
        const std::size_t at = index * piece;
        std::memcpy(to + done + at, passage.data() + at, std::min(piece, part - at));
      });
    }
  }

  miss_planner make_planner() const {
    return {model.experts, link_rate, plan.tiered ? options.pcie_fraction : 0.0};
  }

  const engine_options options;
  const model_description model;
  const memory_plan plan;
  const int first_bank;
  const std::shared_ptr<Backend> device;
  const backend_sizes sizes = backend_sizes::of<Backend>();
  carved<dense_weights> weights;
  carved<step_memory> step;
  carved<pinned_memory> pinned;
  memory arena;
  std::unique_ptr<any_storage> storage;
  expert_cache cache;
  expert_ladder<Backend> ladder;
  double link_rate;
  engine_counters counters;

 private:
  static constexpr double seconds_between_saves = 300;

  void save_profile() {
    since_saving_.restart();
    if (plan.complete) return;  // The host has seen no picks in decode.
    expert_profile layers;
    for (int bank = 0; bank < std::ssize(model.experts); ++bank) layers.push_back(cache.heat(bank).profile());
    supply_.remember(first_bank, layers);
  }

  double measure_link() {
    if (!plan.tiered) return 1;
    const std::size_t bytes = std::min(bounce_slots * largest_expert(model.experts), plan.arena_bytes);
    return copy_rate(*device, arena.get(), pinned.exchange.upload_bounce, bytes);
  }

  void fill_cache() {
    const auto banks = static_cast<int>(model.experts.size());
    for (int bank = 0; bank < banks; ++bank) cache.heat(bank).resume(supply_.profile_of(first_bank + bank));
    // The core lies past the pages of a usual conversation, and as far as can be from what prompts borrow.
    if (!plan.complete && banks > 0)
      cache.set_core(arena.get() + std::min(plan.kv_bytes, plan.cache_bytes / 10),
                     std::min(supply_.plan().core_slots, most_core_slots(model, plan)), model.trunk_banks());
    for (int bank = 0; bank < banks && plan.slots > 0; ++bank) {
      ladder.fill_empty_slots(bank);
      if (options.progress)
        options.progress("Filling the cache", plan.cache_bytes * (bank + 1) / banks, plan.cache_bytes);
    }
    finish_queues();
    device->copy(queue::compute, static_cast<void*>(step.inputs.table),
                 static_cast<const void*>(pinned.inputs.table), sizeof(void*) * plan.experts);
    finish_queues();
  }

  expert_supply& supply_;
  stopwatch since_saving_;
};

}  // namespace strata::detail
