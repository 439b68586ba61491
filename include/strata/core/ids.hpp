#pragma once

// The identifiers of tokens and experts, and the limits on a MoE layer's size.

#include <cstdint>

namespace strata {

/// An index into a model's vocabulary.
using token_id = std::int32_t;

/// Identifies one routed expert. `layer` counts only the MoE layers, and `index` is within that layer.
struct expert_id {
  std::int32_t layer = 0;
  std::int32_t index = 0;

  friend bool operator==(expert_id, expert_id) = default;
};

namespace detail {

/// Upper limits on the experts that one token selects, and on the experts in one MoE layer.
inline constexpr int max_top_k = 16;
inline constexpr int max_experts = 1024;

}  // namespace detail
}  // namespace strata
