#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "strata/backend/shapes.hpp"

namespace strata::detail::gpu::prefill {

/// Calls `work(first, count)` for as few runs of the rows as fit in `room` bytes each, of about equal length.
/// No result depends on where they are cut.
template <class Work>
void for_each_slab(int rows, std::size_t row_bytes, std::size_t room, Work work) {
  if (rows == 0) return;
  const int most = static_cast<int>(std::clamp<std::size_t>(room / row_bytes, 1, rows));
  const int each = ceil_div(rows, ceil_div(rows, most));
  for (int first = 0; first < rows; first += each) work(first, std::min(each, rows - first));
}

/// Hands out consecutive parts of a workspace.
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
