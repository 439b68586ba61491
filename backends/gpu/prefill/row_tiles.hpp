#pragma once

#include <cstddef>
#include <cstdint>

#include "device.hpp"
#include "strata/core/portable.hpp"

namespace strata::detail::gpu::prefill {

/// The rows of activations that a thread block multiplies by the same weights.
struct row_tile {
  const std::byte* weights;
  int first;
  int count;  ///< May be zero.
};

/// Divides a GEMM's input rows into tiles: consecutive tokens for a dense matrix, or the listed selections of
/// many experts.
struct row_tiles {
  int height = 0;  ///< The most rows in a tile.
  int count = 0;
  row_tile whole{};                ///< Without a `list`, the range that is cut into tiles.
  const row_tile* list = nullptr;  ///< For experts: the tiles, each a range of `order`.
  const std::int32_t* order = nullptr;

  static row_tiles consecutive(const std::byte* weights, int rows, int height) {
    return {height, ceil_div(rows, height), {weights, 0, rows}};
  }

  STRATA_DEVICE row_tile at(int index) const {
    if (list) return list[index];
    const int first = index * height, left = whole.count - first;
    return {whole.weights, first, left < height ? left : height};
  }
  STRATA_DEVICE int row(const row_tile& tile, int i) const {
    return list ? order[tile.first + i] : tile.first + i;
  }
};

/// A matrix of floats whose rows start `stride` floats apart.
template <class Float>
struct strided {
  Float* data;
  int stride;

  STRATA_HOST_DEVICE Float* operator[](int row) const {
    return data + static_cast<std::ptrdiff_t>(row) * stride;
  }
};

template <class T>
STRATA_DEVICE T& object_at(void* address) {
  return *static_cast<T*>(address);
}
template <class T>
STRATA_DEVICE const T& object_at(const void* address) {
  return *static_cast<const T*>(address);
}

}  // namespace strata::detail::gpu::prefill
