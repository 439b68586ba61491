#pragma once

#include "strata/core/error.hpp"
#include "strata/experts/ladder.hpp"
#include "strata/generate/bandwidths.hpp"
#include "strata/generate/memory_plan.hpp"
#include "strata/model/weights.hpp"
#include "strata/os/memory.hpp"

namespace strata::detail {

/// A model and a device, with a plan for putting the one on the other. Nothing large is taken yet.
template <backend Backend>
struct planned_model {
  planned_model(const std::filesystem::path& path, engine_options given)
      : options(std::move(given)),
        model(describe_model(path, options)),
        device(std::make_unique<Backend>(backend_options{options.threads, options.isa})),
        plan(plan_memory(model, options, device->info(), available_memory(), backend_sizes::of<Backend>())) {}

  engine_options options;
  model_description model;
  std::unique_ptr<Backend> device;
  memory_plan plan;
};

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

/// Everything that the plan provides for, taken and filled.
template <backend Backend>
class loaded_model : public planned_model<Backend> {
 public:
  using planned_model<Backend>::options;
  using planned_model<Backend>::model;
  using planned_model<Backend>::device;
  using planned_model<Backend>::plan;

  loaded_model(planned_model<Backend> planned, storage_factory make, router<Backend> route)
      : planned_model<Backend>(std::move(planned)),
        weights(device->allocate(plan.dense_bytes), model, sizes),
        step(device->allocate(plan.step_bytes), model, sizes, plan.window_rows),
        pinned(device->allocate_pinned(plan.pinned_bytes), model, plan),
        arena(device->allocate(plan.arena_bytes)),
        storage(make(
            {model.experts, [this](std::byte* pages, std::size_t bytes) { return device->pin(pages, bytes); },
             [this](int count, const std::function<void(int)>& task) { device->for_each(count, task); },
             options.progress})),
        cache(model.experts, plan.slots, arena.get() + plan.cache_offset, pinned.inputs.table),
        ladder{*device, model.experts, *storage, cache, pinned.exchange, std::move(route)},
        link_rate(measure_link()) {
    weights.load(*device, model, options.progress);
    lay_pages();
    fill_cache();
  }

  loaded_model(const loaded_model&) = delete;
  loaded_model& operator=(const loaded_model&) = delete;

  ~loaded_model() {
    try {
      finish_queues();
    } catch (const error&) {  // NOLINT(bugprone-empty-catch): a device that has failed reads no more memory
    }
  }

  void finish_queues() {
    device->wait(device->mark(queue::compute));
    ladder.uploader.drain();
  }

  /// Sets aside the arena's front for so many positions, and its back for a prompt. The cache has the rest.
  void divide_arena(int positions, std::size_t borrowed) {
    const std::pair division{page_count(positions), borrowed};
    finish_queues();
    division_ = division;
    cache.confine(arena.get() + division.first * model.page_bytes, arena.get() + plan.arena_bytes - borrowed);
  }

  void grow_pages(int positions) {
    if (page_count(positions) > division_.first) divide_arena(positions, 0);
  }

  miss_planner make_planner() const {
    return {model.experts, link_rate, plan.tiered ? options.pcie_fraction : 0.0};
  }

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
  double measure_link() {
    if (!plan.tiered) return 1;
    const std::size_t bytes = std::min(bounce_slots * largest_expert(model.experts), plan.arena_bytes);
    return copy_rate(*device, arena.get(), pinned.exchange.upload_bounce, bytes);
  }

  void lay_pages() {
    std::vector<std::byte*> pages(page_count(model.context));
    for (std::size_t page = 0; page < pages.size(); ++page)
      pages[page] = arena.get() + page * model.page_bytes;
    device->copy(queue::transfer, static_cast<void*>(step.pages), static_cast<const void*>(pages.data()),
                 std::span(pages).size_bytes());
    finish_queues();
  }

  void fill_cache() {
    const auto banks = static_cast<int>(model.experts.size());
    for (int bank = 0; bank < banks && plan.slots > 0; ++bank) {
      ladder.fill_empty_slots(bank);
      if (options.progress)
        options.progress("Filling the cache", plan.cache_bytes * (bank + 1) / banks, plan.cache_bytes);
    }
    finish_queues();
    device->copy(queue::compute, step.inputs.ticket, pinned.inputs.ticket, pinned.inputs.bytes);
    finish_queues();
  }

  std::pair<int, std::size_t> division_{0, 0};
};

/// What the host knows of a sequence.
struct sequence {
  std::vector<token_id> tokens;
  int applied = 0;  ///< See `segment`.
  int undrafted =
      0;  ///< Rows at the end whose residual, first in the step's memory, the draft layer has yet to see.

  int length() const { return static_cast<int>(tokens.size()); }
};

}  // namespace strata::detail
