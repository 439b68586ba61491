#pragma once

#include <span>
#include <vector>

#include "strata/moe/expert_cache.hpp"

namespace strata::detail {

/// Names the experts that a layer is likely to miss, likeliest first.
class expert_predictor {
 public:
  /// From the logits that the layer's router gives for the input of the layer before, a row after another.
  std::span<const int> from_logits(const expert_cache& cache, int moe_layer, const expert_shape& shape,
                                   std::span<const float> logits);
  /// For a layer with no forecast: up to `most` of those that are hotter than what the cache holds.
  std::span<const int> from_scores(const expert_cache& cache, int moe_layer, const expert_shape& shape,
                                   int most);

  /// Of a guess from the last forecast.
  float probability(int expert) const { return probabilities_[expert]; }

 private:
  std::span<const int> sorted();

  std::vector<float> probabilities_;
  std::vector<int> predictions_;
};

}  // namespace strata::detail
