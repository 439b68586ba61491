#pragma once

#include <array>
#include <bit>
#include <optional>

#include "strata/routing/lossy.hpp"

namespace strata::detail {

/// Whether two requests ask for the same routing, bit for bit, so that they can share a decode step and its
/// CUDA graph. An empty one stands for the engine's own policy.
inline bool same_routing(const std::optional<routing::tunable>& a, const std::optional<routing::tunable>& b) {
  using bytes = std::array<std::byte, sizeof(routing::tunable)>;
  return a && b ? std::bit_cast<bytes>(*a) == std::bit_cast<bytes>(*b) : !a && !b;
}

}  // namespace strata::detail
