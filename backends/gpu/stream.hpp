#pragma once

#include <cstddef>

namespace strata::detail::gpu {

/// A CUDA or HIP stream, and what a kernel launch needs to know about its device.
struct stream {
  void* handle = nullptr;            ///< The vendor's stream handle.
  int multiprocessors = 0;           ///< May affect a grid's size, but never a result.
  std::size_t max_shared_bytes = 0;  ///< The most shared memory for one block.
  bool overlaps_launches = false;    ///< A kernel may start before the previous one has ended.
};

}  // namespace strata::detail::gpu
