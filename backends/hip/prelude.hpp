#pragma once

// The compiler includes this before every unit of kernels, as nvcc does its runtime's header.

#include <hip/hip_runtime.h>

namespace strata::detail {

/// Hides HIP's `memcpy`, which is a loop over bytes. The optimiser does not always join them again, and then
/// takes operands apart in registers. As an object, it also hides it from argument-dependent lookup.
inline constexpr auto memcpy = [](void* to, const void* from, size_t bytes) {
  __builtin_memcpy(to, from, bytes);
};

}  // namespace strata::detail
