#pragma once

#include <cstdint>

namespace strata {

/// An index into a model's vocabulary.
using token_id = std::int32_t;

/// One routed expert of a model.
struct expert_id {
  std::int32_t layer = 0;
  std::int32_t index = 0;

  friend bool operator==(expert_id, expert_id) = default;
};

namespace detail {

/// The most experts that a token is routed to, and that a MoE layer has.
inline constexpr int max_top_k = 16;
inline constexpr int max_experts = 1024;

}  // namespace detail
}  // namespace strata
