#pragma once

#include <cstddef>

namespace strata::detail::gpu {

/// A queue of work on a device, and what a launch needs to know about that device.
struct stream {
  void* handle = nullptr;            ///< The vendor's own.
  int multiprocessors = 0;           ///< May shape a grid, but never a result.
  std::size_t max_shared_bytes = 0;  ///< For one block.
  bool overlaps_launches = false;    ///< A kernel may start before the last one has ended.
};

}  // namespace strata::detail::gpu
