#pragma once

namespace strata::detail::gpu {

/// A constant in real builds. Here a test may clear it, to run the code for GPUs without BF16 MMAs.
inline bool has_bf16_mma = true;

}  // namespace strata::detail::gpu
