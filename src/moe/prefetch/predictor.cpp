#include "strata/moe/prefetch/predictor.hpp"

#include <algorithm>
#include <limits>

#include "strata/backend/operations.hpp"

namespace strata::detail {
namespace {

/// Predicted logits are only approximate, so each token's candidates are this many times its top-k.
constexpr int depth_per_selection = 2;

/// Fills `best` with the greatest logits, descending.
void find_best(std::span<const float> logits, std::span<candidate> best) {
  std::ranges::fill(best, candidate{-std::numeric_limits<float>::infinity(), 0});
  for (int expert = 0; expert < static_cast<int>(logits.size()); ++expert) {
    const float logit = logits[expert];
    if (!(logit > best.back().logit)) continue;
    std::size_t place = best.size() - 1;
    for (; place > 0 && logit > best[place - 1].logit; --place) best[place] = best[place - 1];
    best[place] = {logit, expert};
  }
}

/// Estimates the probability that the expert at `rank` in the predicted logits is selected: near 1 for the
/// first, and 0.5 for the last of the top `selections`.
float probability_at(int rank, int selections) {
  const float depth = (static_cast<float>(rank) + 1) / static_cast<float>(selections);
  return 1 / (1 + depth * depth * depth);
}

}  // namespace

std::span<const int> expert_predictor::from_logits(const expert_cache& cache, int moe_layer,
                                                   const expert_shape& shape, std::span<const float> logits) {
  probabilities_.assign(shape.count, 0);
  predictions_.clear();
  candidate room[depth_per_selection * max_top_k];
  const std::span best(room, std::min(shape.count, depth_per_selection * shape.top_k));
  for (; !logits.empty(); logits = logits.subspan(shape.count)) {
    find_best(logits.first(shape.count), best);
    for (int rank = 0; rank < static_cast<int>(best.size()); ++rank) {
      const int expert = best[rank].token;
      if (cache.holds({moe_layer, expert})) continue;
      if (probabilities_[expert] == 0) predictions_.push_back(expert);
      probabilities_[expert] += (1 - probabilities_[expert]) * probability_at(rank, shape.top_k);
    }
  }
  return sorted();
}

std::span<const int> expert_predictor::from_scores(const expert_cache& cache, int moe_layer,
                                                   const expert_shape& shape, int most) {
  probabilities_.resize(shape.count);
  predictions_.clear();
  const float threshold = cache.admission_score(moe_layer);
  for (int expert = 0; expert < shape.count; ++expert) {
    probabilities_[expert] = cache.scores(moe_layer)[expert];
    if (probabilities_[expert] > threshold && !cache.holds({moe_layer, expert}))
      predictions_.push_back(expert);
  }
  return sorted().first(std::min<std::size_t>(predictions_.size(), most));
}

std::span<const int> expert_predictor::sorted() {
  std::ranges::sort(predictions_, std::greater{}, [&](int expert) { return probabilities_[expert]; });
  return predictions_;
}

}  // namespace strata::detail
