#pragma once

#include <optional>
#include <vector>

#include "strata/model/description.hpp"

namespace strata::detail {

/// The tokens that the draft layer may guess, so that a guess reads a fraction of the head. A BPE numbers its
/// tokens from the most frequent, so these are the lowest ids, then the last few thousand others that the
/// conversation has used: whatever its script or jargon, it soon has its own words among them.
class draft_vocabulary {
 public:
  explicit draft_vocabulary(const model_description& model);

  /// Gives the row of the extra head that must now hold the token's weights, unless it has a row already.
  std::optional<int> admit(token_id token);
  /// Makes the best guess among the common tokens the best of all, given that among the extra head's rows.
  void merge(best_logits& common, const best_logits& extra) const;

 private:
  int common_ = 0;
  std::vector<token_id> token_of_row_;
  std::vector<bool> admitted_;
  int next_row_ = 0;
};

}  // namespace strata::detail
