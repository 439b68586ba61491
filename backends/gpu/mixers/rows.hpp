#pragma once

// Small helpers of the token mixers' kernels, such as finding a token's segment and position.

#include "device.hpp"
#include "strata/backend/operations.hpp"

namespace strata::detail::gpu {

STRATA_DEVICE int warp_of_thread() { return static_cast<int>(threadIdx.x / warp_size); }

template <class T>
STRATA_HOST_DEVICE T* row_at(T* rows, int row, int width) {
  return rows + static_cast<std::ptrdiff_t>(row) * width;
}

/// Loads a `T` with vector accesses. `from` must have `T`'s alignment.
template <class T>
STRATA_DEVICE T load_as(const void* from) {
  return *static_cast<const T*>(from);
}

template <class T>
STRATA_DEVICE void store_as(void* to, const T& value) {
  *static_cast<T*>(to) = value;
}

STRATA_DEVICE segment owner_of(const window& rows, int row) {
  segment owner = rows.segments[0];
  for (int s = 1; s < rows.segment_count && row >= owner.first_row + owner.rows; ++s)
    owner = rows.segments[s];
  return owner;
}

STRATA_DEVICE int position_of(const segment& owner, int row) {
  return owner.position + row - owner.first_row;
}

STRATA_DEVICE float fast_sigmoid(float x) { return fast_reciprocal(1 + fast_exp(-x)); }

}  // namespace strata::detail::gpu
