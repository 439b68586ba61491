#include "strata/runtime/speculative/draft_vocabulary.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace strata::detail {

draft_vocabulary::draft_vocabulary(const model_description& model) : admitted_(model.shape.vocabulary) {
  if (!model.drafter) return;
  common_ = model.drafter->common_tokens;
  // A row of the extra head that is not filled yet holds zeros, and maps to token 0.
  token_of_row_.resize(model.drafter->extra_tokens);
}

std::optional<int> draft_vocabulary::admit(token_id token) {
  if (token < common_ || token_of_row_.empty() || admitted_[token]) return std::nullopt;
  const int row = std::exchange(next_row_, (next_row_ + 1) % static_cast<int>(token_of_row_.size()));
  admitted_[std::exchange(token_of_row_[row], token)] = false;
  admitted_[token] = true;
  return row;
}

void draft_vocabulary::merge(best_logits& common, const best_logits& extra) const {
  if (extra.best[0].logit > common.best[0].logit)
    common.best[0] = {extra.best[0].logit, token_of_row_[extra.best[0].token]};
  const auto [low, high] = std::minmax({common.log_sum, extra.log_sum});
  common.log_sum = high + std::log1p(std::exp(low - high));
}

}  // namespace strata::detail
