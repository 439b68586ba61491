#pragma once

// Which matrix instructions the target has, and fallbacks for what AMD's GPUs have no instruction for: the
// last part of device.hpp.

#include "gpu/portable.hpp"
#include "hip/bytes.hpp"

#if !defined(STRATA_PORTABLE_KERNELS) && defined(__GFX11__)
#define STRATA_WMMA 3
#elif !defined(STRATA_PORTABLE_KERNELS) && defined(__GFX12__)
#define STRATA_WMMA 4
#endif

namespace strata::detail::gpu {

#ifdef STRATA_WMMA
inline constexpr bool has_bf16_mma = true;
#else
inline constexpr bool has_bf16_mma = false;
#endif

using amd::byte_or_sign_perm;
using amd::byte_perm;
using amd::select_bits;
using portable::await_copies;
using portable::commit_copies;
using portable::copy_async16;

}  // namespace strata::detail::gpu
