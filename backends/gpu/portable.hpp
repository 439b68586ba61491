#pragma once

// Synchronous versions of the asynchronous-copy functions, for GPUs that lack the instructions.

#include <cstdint>

namespace strata::detail::gpu::portable {

STRATA_DEVICE void copy_async16(void* shared, const void* global, bool wanted = true) {
  // As a struct, the words would go through a Radeon's scratch memory.
  std::uint32_t x = 0, y = 0, z = 0, w = 0;
  if (wanted) {
    const uint4 words = *static_cast<const uint4*>(global);
    x = words.x, y = words.y, z = words.z, w = words.w;
  }
  *static_cast<uint4*>(shared) = uint4{x, y, z, w};
}

STRATA_DEVICE void commit_copies() {}

template <int Pending>
STRATA_DEVICE void await_copies() {}

}  // namespace strata::detail::gpu::portable
