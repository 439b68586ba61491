#pragma once

#include <span>
#include <vector>

#include "strata/experts/cache.hpp"

namespace strata::detail {

/// Names the experts that a layer is likely to miss, likeliest first.
class miss_guesser {
 public:
  /// From the logits that the layer's router gives for the input of the layer before, a row after another.
  std::span<const int> from_forecast(const expert_cache& cache, int bank, const expert_shape& shape,
                                     std::span<const float> logits);
  /// For a layer with no forecast: up to `most` of those that are hotter than what the cache holds.
  std::span<const int> from_heat(const expert_cache& cache, int bank, const expert_shape& shape, int most);

  /// Of a guess from the last forecast.
  float odds(int expert) const { return odds_[expert]; }

 private:
  std::span<const int> sorted();

  std::vector<float> odds_;
  std::vector<int> guesses_;
};

}  // namespace strata::detail
