#pragma once

#include "strata/core/counters.hpp"
#include "strata/core/stopwatch.hpp"
#include "strata/experts/pick_groups.hpp"
#include "strata/experts/uploader.hpp"

namespace strata::detail {

/// Queues the router kernel of one routing policy.
template <backend Backend>
using router = std::function<void(Backend&, const window&, const routed_layer&)>;

/// The places where an expert can be, and the ways between them. Prompts and decode share one.
template <backend Backend>
struct expert_ladder {
  Backend& device;
  const expert_catalogue& catalogue;
  any_storage& storage;
  expert_cache& cache;
  const exchange_buffers& exchange;
  router<Backend> route;
  expert_uploader<Backend> uploader{device, catalogue, cache, exchange.upload_bounce};

  /// Asks storage for all of `misses` at once.
  void submit(int bank, std::span<const miss> misses, read_purpose why) {
    wanted.clear();
    for (const miss& one : misses) wanted.push_back({bank, one.expert});
    storage.submit(wanted, why);
  }

  /// Runs the experts of `batch`, which are `misses`, and lets `planner` learn from the time.
  void run_on_host(int bank, host_batch& batch, std::span<const miss> misses, const float* inputs, int rows,
                   float* outputs, miss_planner& planner, pick_counts& counts) {
    const expert_shape& shape = catalogue[bank].shape;
    const stopwatch watch;
    device.run_on_host(batch.operation(shape, inputs, rows, outputs));
    const double seconds = watch.seconds();
    planner.observe(bank, misses, seconds);
    counts.cpu += batch.rows();
    counts.cpu_bytes += misses.size() * shape.packed_bytes();
    counts.cpu_seconds += seconds;
    batch.clear();
  }

  /// Fills a layer's empty slots with its hottest experts, and waits for nothing.
  void fill_empty_slots(int bank) {
    std::vector<int> absent;
    for (int expert = 0; expert < catalogue[bank].shape.count; ++expert)
      if (!cache.holds({bank, expert})) absent.push_back(expert);
    std::ranges::stable_sort(absent, std::greater{}, [&](int expert) { return cache.heat(bank)[expert]; });
    for (const int expert : std::span(absent).first(cache.empty_slots(bank))) {
      expert_lease lease = storage.take({bank, expert}, read_purpose::load);
      uploader.fill({bank, expert}, std::move(lease), cache.claim({bank, expert}));
    }
    uploader.flush();
  }

  std::vector<expert_id> wanted{};
};

}  // namespace strata::detail
