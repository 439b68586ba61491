#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "strata/backend/shapes.hpp"

namespace strata::detail::gpu::prefill {

/// Splits `rows` into the fewest slabs of about equal length that each fit in `room` bytes, and calls
/// `work(first, count)` for each. No result depends on where the slabs are cut.
template <class Work>
void for_each_slab(int rows, std::size_t row_bytes, std::size_t room, Work work) {
  if (rows == 0) return;
  const int most = static_cast<int>(std::clamp<std::size_t>(room / row_bytes, 1, rows));
  const int each = ceil_div(rows, ceil_div(rows, most));
  for (int first = 0; first < rows; first += each) work(first, std::min(each, rows - first));
}

/// A bump allocator that hands out aligned parts of a workspace.
struct carver {
  std::byte* next;
  std::size_t left;

  template <class T = std::byte>
  T* take(std::size_t bytes) {
    left -= aligned(bytes);
    return reinterpret_cast<T*>(std::exchange(next, next + aligned(bytes)));
  }
};

}  // namespace strata::detail::gpu::prefill
