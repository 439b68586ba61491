#include "strata/moe/eviction.hpp"

namespace strata::eviction {

static_assert(eviction_policy<lru>);

void lru::operator()(const routed_tokens& tokens, std::span<float> scores) {
  last_use_.resize(scores.size());
  for (std::size_t first = 0; first < tokens.experts.size(); first += tokens.top_k) {
    for (int rank = tokens.top_k - 1; rank >= 0; --rank)
      if (const int expert = tokens.experts[first + rank]; expert >= 0) last_use_[expert] = ++now_;
  }
  // The score is 1 / age and not the time of last use, because a float cannot tell large times apart.
  for (std::size_t expert = 0; expert < scores.size(); ++expert)
    scores[expert] = last_use_[expert] == 0 ? 0 : 1 / static_cast<float>(1 + now_ - last_use_[expert]);
}

}  // namespace strata::eviction
