#pragma once

#include <cstdint>

#include "strata/core/ids.hpp"

namespace strata::detail {

/// The random numbers for sampling one token, by the Gumbel-max trick: the token with the greatest
/// logit + noise is a sample from the softmax. The noise depends only on the seed, the position and the
/// token, so batching and speculative decoding never change a choice.
///
/// Every token's noise is an independent Gumbel variable. But the greatest noise in each block of tokens is
/// drawn first, and the others below it, so that a search can rule out a whole block with one draw.
class sampling_noise {
 public:
  static constexpr int block_tokens = 256;

  sampling_noise(std::uint64_t seed, std::uint64_t position);

  double of_token(token_id token) const;
  /// The greatest noise among the tokens from `block * block_tokens` on.
  double of_block(int block) const;
  /// A bound on the noise of the first `tokens` tokens: the greatest of their blocks'.
  double of_all(int tokens) const;
  /// A number between 0 and 1 that is independent of the tokens' noise.
  double uniform() const;

 private:
  std::uint64_t stream_;
};

}  // namespace strata::detail
