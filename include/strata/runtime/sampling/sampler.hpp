#pragma once

#include <optional>
#include <span>

#include "strata/backend/operations.hpp"
#include "strata/generation.hpp"
#include "strata/text/token_constraint.hpp"

namespace strata::detail {

/// Chooses tokens. A choice depends only on the options, the logits, the text before it and the guide, which
/// may be null.
class sampler {
 public:
  /// Throws `usage_error`, naming the option, if one is out of range. The text before a choice starts with
  /// a prompt of `prompt_length` tokens, which the presence and frequency penalties do not count.
  sampler(sampling_options options, int vocabulary, std::size_t prompt_length = 0);

  /// The choice that the whole row would give, unless its best logits are too few to tell.
  std::optional<token_id> sample(const best_logits& row, std::span<const token_id> before,
                                 token_constraint* constraint = nullptr);
  token_id sample(std::span<const float> logits, std::span<const token_id> before,
                  token_constraint* constraint = nullptr);

 private:
  /// Applies bias and penalties to the logits that `find` has.
  void adjust(std::span<const token_id> before, const std::function<float*(token_id)>& find) const;
  /// A logit up to this cannot be chosen beside `best`.
  float hopeless_beside(float best) const;
  token_id choose(std::size_t position);

  sampling_options options_;
  int vocabulary_;
  std::size_t prompt_length_;
  bool only_lowers_;  ///< No bias or penalty raises a logit.
  std::vector<candidate> candidates_;
  std::vector<float> logits_;
  std::vector<std::uint8_t> allowed_;
};

}  // namespace strata::detail
