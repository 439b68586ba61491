#pragma once

// CUDA's device.hpp, for builds that also run on Pascal. Pascal has no acquire or release instructions, so
// they are replaced by volatile accesses and fences.

#define load_fresh load_fresh_since_volta
#define load_acquire load_acquire_since_volta
#define store_release store_release_since_volta
#include "cuda/device.hpp"
#undef load_fresh
#undef load_acquire
#undef store_release

// Pascal lacks this attribute. Without it, a kernel copies an argument whose address is taken.
#undef __grid_constant__
#define __grid_constant__

namespace strata::detail::gpu {

STRATA_DEVICE std::uint32_t load_fresh(const std::uint32_t* from) {
  return *static_cast<const volatile std::uint32_t*>(from);
}

STRATA_DEVICE uint4 load_fresh(const uint4* from) {
  uint4 value;
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from)
               : "memory");
  return value;
}

STRATA_DEVICE std::uint32_t load_acquire(const std::uint32_t* flag) {
  const std::uint32_t value = load_fresh(flag);
  fence_system();
  return value;
}

STRATA_DEVICE void store_release(std::uint32_t* flag, std::uint32_t value) {
  fence_system();
  *static_cast<volatile std::uint32_t*>(flag) = value;
}

}  // namespace strata::detail::gpu
