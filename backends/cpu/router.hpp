#pragma once

// The four steps of routing (see routing/exact.hpp), for any policy.

#include <algorithm>
#include <bitset>

#include "strata/backend/expert_operations.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/routing/exact.hpp"

namespace strata::detail::cpu {

/// The first expert that is `eligible` and has the greatest `score`, or -1.
template <class Eligible, class Score>
int best_expert(int count, Eligible eligible, Score score) {
  int best = -1;
  for (int expert = 0; expert < count; ++expert)
    if (eligible(expert) && (best < 0 || score(expert) > score(best))) best = expert;
  return best;
}

/// Steps 1 to 3. Without a `residency` table nothing is cached.
template <routing_policy Routing>
void route_row(const routed_layer& layer, int row, const std::byte* const* residency, const Routing& policy) {
  const expert_shape& shape = layer.shape;
  const float* logits = layer.logits + static_cast<std::size_t>(row) * shape.count;
  std::int32_t* picks = layer.picks + row * shape.picks;
  const auto cached = [&](int expert) { return residency && residency[expert]; };

  std::bitset<max_experts> picked;
  for (int rank = 0; rank < shape.picks; ++rank) {
    picks[rank] = best_expert(
        shape.count, [&](int e) { return !picked[e]; },
        [&](int e) { return policy.score(logits[e], cached(e)); });
    picked[picks[rank]] = true;
  }

  for (int rank = 0; rank < shape.picks; ++rank) {
    const float margin = policy.swap_margin(rank);
    if (margin < 0 || cached(picks[rank])) continue;
    const int other = best_expert(
        shape.count, [&](int e) { return !picked[e] && cached(e); }, [&](int e) { return logits[e]; });
    if (other < 0 || logits[picks[rank]] - logits[other] > margin) continue;
    picks[rank] = other;
    picked[other] = true;
  }

  float* weights = layer.weights + row * shape.picks;
  float greatest = logits[picks[0]];
  for (int rank = 1; rank < shape.picks; ++rank) greatest = std::max(greatest, logits[picks[rank]]);
  float sum = 0;
  for (int rank = 0; rank < shape.picks; ++rank)
    sum += weights[rank] = exact_exp(logits[picks[rank]] - greatest);
  for (int rank = 0; rank < shape.picks; ++rank) weights[rank] /= sum;
}

/// Step 4.
template <routing_policy Routing>
void skip_misses(const routed_layer& layer, int rows, const Routing& policy) {
  const int count = rows * layer.shape.picks;
  std::bitset<max_experts> needed;
  for (int pick = 0; pick < count; ++pick) {
    const int expert = layer.picks[pick];
    if (layer.residency[expert] || !policy.skips(pick % layer.shape.picks, layer.weights[pick]))
      needed[expert] = true;
  }
  for (int pick = 0; pick < count; ++pick)
    if (!needed[layer.picks[pick]]) layer.picks[pick] = ~layer.picks[pick];
}

}  // namespace strata::detail::cpu
