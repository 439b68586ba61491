#pragma once

#include <optional>
#include <vector>

#include "strata/model/description.hpp"

namespace strata::detail {

/// The reduced vocabulary of the draft layer, which lets a draft read only a fraction of the output head. It
/// has two parts. The common tokens are the lowest ids, since BPE numbers tokens roughly by frequency. The
/// extra tokens are the last few thousand others that were seen in the text, so that any language or jargon
/// is soon covered. Their rows of the head are copied into a small extra head.
class draft_vocabulary {
 public:
  explicit draft_vocabulary(const model_description& model);

  /// Adds a token to the extra tokens, replacing the oldest. Returns the row of the extra head to which the
  /// caller must copy the token's weights, or nothing if no copy is needed.
  std::optional<int> admit(token_id token);
  /// Merges the extra head's result into `common`, which then has the best token and the log-sum-exp over
  /// both parts.
  void merge(best_logits& common, const best_logits& extra) const;

 private:
  int common_ = 0;
  std::vector<token_id> token_of_row_;
  std::vector<bool> admitted_;
  int next_row_ = 0;
};

}  // namespace strata::detail
