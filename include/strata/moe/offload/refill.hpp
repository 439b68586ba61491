#pragma once

#include <algorithm>

#include "strata/moe/offload/tiers.hpp"

namespace strata::detail {

/// Refills a layer's empty cache slots, such as those whose VRAM a prefill had borrowed for its buffers, with
/// its highest-scoring uncached experts in RAM. Sends as many as can be copied in `seconds`, and returns
/// their bytes.
template <backend Backend>
std::size_t refill(expert_tiers<Backend>& tiers, int moe_layer, double seconds, double pcie_rate) {
  constexpr int left_for_prefetch = 4;
  expert_cache& cache = tiers.cache;
  const expert_shape& shape = tiers.catalogue[moe_layer].shape;
  std::vector<int> absent;
  for (int expert = 0; expert < shape.count; ++expert)
    if (!cache.holds({moe_layer, expert}) && tiers.storage.ready({moe_layer, expert}))
      absent.push_back(expert);
  std::ranges::stable_sort(absent, std::greater{},
                           [&](int expert) { return cache.scores(moe_layer)[expert]; });

  // The CPU copies unpinned experts into pinned memory while PCIe copies others, so each of the two gets the
  // whole time budget.
  double pcie_left = seconds, host_left = seconds;
  std::size_t sent = 0;
  for (const int expert : absent) {
    const expert_id id{moe_layer, expert};
    if (!tiers.storage.is_pinned(id)) {
      host_left -= tiers.uploader.packing_seconds(moe_layer);
      if (host_left < 0) continue;
    }
    pcie_left -= static_cast<double>(shape.packed_bytes()) / pcie_rate;
    if (cache.empty_slots(moe_layer) <= left_for_prefetch || pcie_left < 0) break;
    expert_lease lease = tiers.storage.take(id, read_purpose::prompt);
    tiers.uploader.fill(id, std::move(lease), cache.claim(id));
    sent += shape.packed_bytes();
  }
  tiers.uploader.flush();
  return sent;
}

}  // namespace strata::detail
