#pragma once

namespace strata::detail::gpu {

/// A constant on a card. Here a test may clear it, to reach the code for cards without.
inline bool has_bf16_mma = true;

}  // namespace strata::detail::gpu
