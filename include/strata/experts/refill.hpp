#pragma once

#include <algorithm>

#include "strata/experts/ladder.hpp"

namespace strata::detail {

/// Sends a layer's hottest absent experts to its empty slots, up to `most_bytes`, and gives the bytes sent.
/// It takes only what the device can read from RAM as it lies, and waits for nothing.
template <backend Backend>
std::size_t refill(expert_ladder<Backend>& ladder, int bank, std::size_t most_bytes) {
  constexpr int left_for_guesses = 4;
  expert_cache& cache = ladder.cache;
  const expert_shape& shape = ladder.catalogue[bank].shape;
  std::vector<int> absent;
  for (int expert = 0; expert < shape.count; ++expert)
    if (!cache.holds({bank, expert}) && ladder.storage.ready({bank, expert})) absent.push_back(expert);
  std::ranges::stable_sort(absent, std::greater{}, [&](int expert) { return cache.heat(bank)[expert]; });

  std::size_t sent = 0;
  for (const int expert : absent) {
    if (cache.empty_slots(bank) <= left_for_guesses || sent + shape.packed_bytes() > most_bytes) break;
    expert_lease lease = ladder.storage.take({bank, expert}, read_purpose::prompt);
    if (!lease.packed) break;
    ladder.uploader.fill({bank, expert}, std::move(lease), cache.claim({bank, expert}));
    sent += shape.packed_bytes();
  }
  ladder.uploader.flush();
  return sent;
}

}  // namespace strata::detail
