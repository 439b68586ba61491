#pragma once

#include <span>
#include <vector>

#include "strata/moe/expert_cache.hpp"

namespace strata::detail {

/// Predicts which uncached experts a layer will select, likeliest first. A result is valid until the next
/// call.
class expert_predictor {
 public:
  /// Predicts from `logits`: the output of the layer's router for an earlier layer's input, token after
  /// token.
  std::span<const int> from_logits(const expert_cache& cache, int moe_layer, const expert_shape& shape,
                                   std::span<const float> logits);
  /// For a layer with no predicted logits: up to `most` uncached experts whose eviction scores clearly beat
  /// the lowest cached one's (`expert_cache::admission_score`).
  std::span<const int> from_scores(const expert_cache& cache, int moe_layer, const expert_shape& shape,
                                   int most);

  /// The estimated probability that an expert from the last `from_logits` will be selected.
  float probability(int expert) const { return probabilities_[expert]; }

 private:
  std::span<const int> sorted();

  std::vector<float> probabilities_;
  std::vector<int> predictions_;
};

}  // namespace strata::detail
