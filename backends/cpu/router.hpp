#pragma once

// The CPU's router: the four steps of routing/exact.hpp, for any policy.

#include <algorithm>
#include <bitset>

#include "strata/backend/expert_operations.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/routing/exact.hpp"

namespace strata::detail::cpu {

/// Writes the `top_k` experts with the greatest `score` in descending order, ties going to the lower id.
template <class Score>
void select_experts(int count, int top_k, Score score, std::int32_t* selections) {
  float best[max_top_k] = {};
  for (int expert = 0; expert < count; ++expert) {
    const float own = score(expert);
    if (expert >= top_k && !(own > best[top_k - 1])) continue;
    int rank = std::min(expert, top_k - 1);
    for (; rank > 0 && own > best[rank - 1]; --rank) {
      best[rank] = best[rank - 1];
      selections[rank] = selections[rank - 1];
    }
    best[rank] = own;
    selections[rank] = expert;
  }
}

/// Steps 1 to 3 for one token: select, swap and weigh. With a null `residency`, no expert counts as cached.
template <routing_policy Routing>
void route_row(const routed_layer& layer, int row, const std::byte* const* residency, const Routing& policy) {
  const expert_shape& shape = layer.shape;
  const layer_routing<Routing> steps{policy, layer.moe_layer};
  const float* logits = layer.logits + static_cast<std::size_t>(row) * shape.count;
  std::int32_t* selections = layer.selections + row * shape.top_k;
  const auto cached = [&](int expert) { return residency && residency[expert]; };

  select_experts(
      shape.count, shape.top_k, [&](int e) { return steps.score(logits[e], cached(e), e); }, selections);
  std::bitset<max_experts> selected;
  for (int rank = 0; rank < shape.top_k; ++rank) selected[selections[rank]] = true;

  for (int rank = 0; rank < shape.top_k; ++rank) {
    const float margin = steps.swap_margin(rank, selections[rank]);
    if (margin < 0 || cached(selections[rank])) continue;
    int other = -1;
    for (int e = 0; e < shape.count; ++e)
      if (!selected[e] && cached(e) && (other < 0 || logits[e] > logits[other])) other = e;
    if (other < 0 || logits[selections[rank]] - logits[other] > margin) continue;
    selections[rank] = other;
    selected[other] = true;
  }

  float* weights = layer.weights + row * shape.top_k;
  float greatest = logits[selections[0]];
  for (int rank = 1; rank < shape.top_k; ++rank) greatest = std::max(greatest, logits[selections[rank]]);
  float sum = 0;
  for (int rank = 0; rank < shape.top_k; ++rank) {
    const int expert = selections[rank];
    sum += weights[rank] = layer.score_biases ? sigmoid_of_score(logits[expert], layer.score_biases[expert])
                                              : exact_exp(logits[expert] - greatest);
  }
  for (int rank = 0; rank < shape.top_k; ++rank)
    weights[rank] = steps.adjust_weight(rank, weights[rank] / sum, selections[rank]);
}

/// Step 4: complements (~) the selections of each uncached expert that all its tokens agree to skip.
template <routing_policy Routing>
void skip_misses(const routed_layer& layer, int rows, const Routing& policy) {
  const int count = rows * layer.shape.top_k;
  const layer_routing<Routing> steps{policy, layer.moe_layer};
  std::bitset<max_experts> needed;
  for (int selection = 0; selection < count; ++selection) {
    const int expert = layer.selections[selection];
    if (layer.residency[expert] ||
        !steps.skips(selection % layer.shape.top_k, layer.weights[selection], expert))
      needed[expert] = true;
  }
  for (int selection = 0; selection < count; ++selection)
    if (!needed[layer.selections[selection]]) layer.selections[selection] = ~layer.selections[selection];
}

}  // namespace strata::detail::cpu
