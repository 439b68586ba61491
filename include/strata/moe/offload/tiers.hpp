#pragma once

#include <algorithm>

#include "strata/core/counters.hpp"
#include "strata/core/stopwatch.hpp"
#include "strata/moe/offload/selection_groups.hpp"
#include "strata/moe/offload/uploader.hpp"

namespace strata::detail {

/// Queues the router kernel of one routing policy.
template <backend Backend>
using router = std::function<void(Backend&, const window&, const routed_layer&)>;

/// The arguments for running one layer's misses on the CPU, for one decode step or prefill chunk.
struct host_job {
  int moe_layer;
  read_purpose why;
  const float* inputs;
  int rows;
  float* outputs;
  /// Is told how long the CPU took, to balance later misses between it and PCIe.
  miss_planner& planner;
  pick_counts& counts;
  /// Called on the calling thread every few microseconds while the CPU runs the experts.
  std::function<void()> meanwhile{};
};

/// The three tiers that hold experts (VRAM, RAM and disk), and the operations that move experts between them.
/// Each device has one, which its prefill and decode share.
template <backend Backend>
struct expert_tiers {
  Backend& device;
  const expert_catalogue& catalogue;
  any_storage& storage;
  expert_cache& cache;
  const exchange_buffers& exchange;
  router<Backend> route;
  expert_uploader<Backend> uploader{device, catalogue, cache, exchange.upload_bounce};
  /// Each MoE layer's expert biases, where the CPU can read them. Empty if the model has none.
  std::vector<expert_biases> host_biases{};

  bool in_ram(int moe_layer, int expert) { return storage.ready({moe_layer, expert}); }

  /// Whether an expert that is in RAM can be sent to the GPU without waiting for earlier copies to finish:
  /// either it is pinned, or a pinned bounce buffer is free for it.
  bool can_send(expert_id id) { return storage.is_pinned(id) || uploader.can_pack(); }

  /// Asks storage to start reading all of `misses`. If any is not in RAM, it first updates the priorities by
  /// which storage evicts.
  void submit(int moe_layer, std::span<const miss> misses, read_purpose why) {
    wanted.clear();
    for (const miss& one : misses) wanted.push_back({moe_layer, one.expert});
    if (!std::ranges::all_of(wanted, [&](expert_id id) { return storage.ready(id); })) {
      storage.rank(moe_layer, cache.worth_in_ram(moe_layer));
      reading = true;
    }
    storage.submit(wanted, why);
  }

  /// For prefill: asks storage to read a layer's `predictions`, likeliest first, whenever the disk is idle.
  void anticipate(int moe_layer, std::span<const expert_id> predictions) {
    storage.rank(moe_layer, cache.worth_in_ram(moe_layer));
    storage.anticipate(predictions, read_purpose::prompt);
    reading = true;
  }

  /// Lets storage finish disk reads and start queued ones. Call it while waiting for something else.
  void poll_reads() { reading = reading && storage.poll(); }

  void wait(fence point) {
    while (reading && !device.reached(point)) poll_reads();
    device.wait(point);
  }

  expert_lease take(expert_id id, read_purpose why, pick_counts& counts) {
    if (storage.ready(id)) return storage.take(id, why);
    // The read may need a RAM buffer that a copy to the GPU is still reading from, so finish those copies
    // first.
    if (why != read_purpose::decode) {
      wait(uploader.flush());
      uploader.poll();
      uploader.collect();
    }
    const stopwatch watch;
    expert_lease lease = storage.take(id, why);
    counts.drive_seconds += watch.seconds();
    return lease;
  }

  /// Call at the end of a step or a chunk. Counts the bytes read, and throws if storage finds that the
  /// weights it served cannot be trusted, as when a model file has changed.
  void finish_reads(pick_counts& counts) {
    counts.drive_bytes += storage.count_drive_bytes();
    storage.verify();
  }

  /// Runs `misses` on the CPU: first those in RAM, while the others are being read, and then those others, 16
  /// at a time. The callback `add` appends one miss to a `host_batch`.
  void run_on_host(const host_job& job, std::span<miss> misses, const auto& add) {
    constexpr std::size_t reads_per_run = 16;
    const auto is_ready = [&](const miss& one) { return in_ram(job.moe_layer, one.expert); };
    const auto first_late = std::ranges::find_if_not(misses, is_ready);
    std::size_t count = std::stable_partition(first_late, misses.end(), is_ready) - misses.begin();
    for (; !misses.empty(); misses = misses.subspan(count), count = std::min(misses.size(), reads_per_run)) {
      batch.clear();
      for (const miss& one : misses.first(count))
        add(batch, one, take({job.moe_layer, one.expert}, job.why, job.counts));
      if (count > 0) run_batch(job, misses.first(count));
    }
    batch.clear();
  }

  /// At load, fills a layer's cache slots with its most frequent experts. The very most frequent go into the
  /// core, the slots whose experts need no copy in RAM. It waits for the disk, but not for the last copies to
  /// arrive.
  void fill_empty_slots(int moe_layer) {
    const std::vector<float> frequency = cache.usage(moe_layer).profile().frequency;
    const std::vector<int> core = worthiest(frequency, cache.core_slots(moe_layer));
    std::vector<miss> chosen;
    for (const int expert : worthiest(frequency, cache.core_slots(moe_layer) + cache.empty_slots(moe_layer)))
      chosen.push_back({expert, 0});
    submit(moe_layer, chosen, read_purpose::load);
    pick_counts uncounted;
    for (const miss& one : chosen) {
      const expert_id id{moe_layer, one.expert};
      expert_lease lease = take(id, read_purpose::load, uncounted);
      uploader.fill(id, std::move(lease),
                    std::ranges::binary_search(core, id.index) ? cache.claim_core(id) : cache.claim(id));
    }
    uploader.flush();
    finish_reads(uncounted);
  }

  /// Copies the most frequent expert in RAM into the layer's core (the cache slots whose experts need no copy
  /// in RAM), if a core slot is free or it is clearly more frequent than the rarest expert there. Returns
  /// whether it did. The GPU must be done with the layer.
  bool renew_core(int moe_layer) {
    const expert_usage& usage = cache.usage(moe_layer);
    float threshold = cache.core_admission(moe_layer);
    std::optional<expert_id> best;
    for (expert_id id{moe_layer, 0}; id.index < catalogue[moe_layer].shape.count; ++id.index) {
      if (usage.frequency(id.index) <= threshold || cache.in_core(id)) continue;
      if ((cache.holds(id) && !cache.find(id)) || !storage.ready(id)) continue;
      best = id;
      threshold = usage.frequency(id.index);
    }
    if (!best) return false;
    expert_lease lease = storage.take(*best, read_purpose::load);
    if (!lease.packed && !uploader.can_pack()) return false;
    uploader.fill(*best, std::move(lease), cache.claim_core(*best));
    uploader.flush();
    return true;
  }

  // The remaining members are used only by the functions above.

  void run_batch(const host_job& job, std::span<const miss> misses) {
    const expert_shape& shape = catalogue[job.moe_layer].shape;
    if (!host_biases.empty()) batch.set_biases(misses, host_biases[job.moe_layer], shape.inner);
    const stopwatch watch;
    device.run_on_host(batch.operation(shape, job.inputs, job.rows, job.outputs), job.meanwhile);
    const double seconds = watch.seconds();
    job.planner.observe(job.moe_layer, misses, seconds);
    job.counts.cpu += batch.rows();
    job.counts.cpu_bytes += misses.size() * shape.packed_bytes();
    job.counts.cpu_seconds += seconds;
  }

  std::vector<expert_id> wanted{};

  host_batch batch{};
  bool reading = false;  ///< Whether storage may have disk reads in flight.
};

}  // namespace strata::detail
