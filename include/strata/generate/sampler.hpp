#pragma once

#include <span>

#include "strata/backend/operations.hpp"
#include "strata/generation.hpp"

namespace strata::detail {

/// Chooses tokens. A choice depends only on the options, the logits and the text before it.
class sampler {
 public:
  /// Throws `usage_error`, naming the option, if one is out of range.
  sampler(sampling_options options, int vocabulary);

  /// Whether a row's best logits are all that a choice depends on.
  bool needs_only_best() const;

  token_id pick(const best_logits& row, std::span<const token_id> before);
  token_id pick(std::span<const float> logits, std::span<const token_id> before);

 private:
  void adjust(std::span<const token_id> before);
  token_id choose(std::size_t position);

  sampling_options options_;
  int vocabulary_;
  std::vector<candidate> candidates_;
};

}  // namespace strata::detail
