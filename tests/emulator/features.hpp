#pragma once

// The emulator has NVIDIA's matrix instructions, unless a unit is compiled for another kind of GPU.
#if !defined(STRATA_WMMA) && !defined(STRATA_PORTABLE_KERNELS)
#define STRATA_MMA
#endif

namespace strata::detail::gpu {

/// A constant in real builds. Here a test may clear it, to run the code for GPUs without BF16 MMAs.
inline bool has_bf16_mma = true;

}  // namespace strata::detail::gpu
