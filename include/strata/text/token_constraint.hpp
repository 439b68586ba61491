#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "strata/core/ids.hpp"

namespace strata::detail {

/// The interface for constrained decoding: it decides which tokens may come next in one reply, for example by
/// a grammar or a thinking budget. It is told only of final tokens, never of rejected drafts, so it needs no
/// rollback. It must always allow at least one token.
class token_constraint {
 public:
  virtual ~token_constraint() = default;

  /// Returns the token that must come next regardless of the logits, if any. The sampler then calls neither
  /// `allows` nor `restrict`.
  virtual std::optional<token_id> forced() { return std::nullopt; }

  /// The usual, fast path. The sampler calls it on the few dozen most likely tokens, best first, until enough
  /// of them pass.
  virtual bool allows(token_id token) = 0;
  /// The slow path, used when too few of those tokens passed. `allowed` has an entry for each token,
  /// initially 1. This zeroes the entry of each token that `allows` would refuse.
  virtual void restrict(std::span<std::uint8_t> allowed) = 0;

  /// Advances the constraint. It is called for every token of the reply, including forced ones, except the
  /// stop token that ends the reply.
  virtual void accept(token_id token) = 0;
};

}  // namespace strata::detail
