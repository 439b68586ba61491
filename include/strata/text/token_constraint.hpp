#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "strata/core/ids.hpp"

namespace strata::detail {

/// Says which tokens may come next in one reply: a grammar, say, or a thinking budget. It hears only tokens
/// that stay, so it never has to go back. It never allows no token at all.
class token_constraint {
 public:
  virtual ~token_constraint() = default;

  /// The token that must come next, whatever the model thinks. If there is one, nothing else is asked.
  virtual std::optional<token_id> forced() { return std::nullopt; }

  /// Asked of the best few dozen tokens, best first, until enough pass. This is the usual case.
  virtual bool allows(token_id token) = 0;
  /// Asked when too few did. Clears the entry of each token that `allows` would refuse; all start at 1.
  virtual void restrict(std::span<std::uint8_t> allowed) = 0;

  /// Hears each token of the reply, forced ones too, but not the stop token that ends it.
  virtual void accept(token_id token) = 0;
};

}  // namespace strata::detail
