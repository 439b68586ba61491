#pragma once

#include "gpu/prefill/activations.hpp"
#include "strata/quant/format.hpp"

namespace strata::detail::gpu::prefill {

/// For each row r of the tiles: out[r] = a quantised matrix of the tile's times input row r / `divisor`.
struct integer_gemm {
  row_tiles tiles;
  std::size_t offset;  ///< Of the matrix within a tile's weights.
  int rows;
  int columns;
  integer_input input;
  int divisor;
  strided<float> out;
};

/// A block multiplies a band of so many weight rows by a tile, whose height is a multiple of `tile_step`.
inline constexpr int band_rows = 128;
inline constexpr int tile_step = 16;
inline constexpr int max_tile_height = 96;

/// The greatest height worth using for a format on a device.
int tallest_tile(const stream& on, weight_format format);

/// Defined in integer_kernel.hpp, and instantiated for a few formats in each of several units.
template <class Format>
void multiply_as(const stream& on, const integer_gemm& job);

void multiply(const stream& on, weight_format format, const integer_gemm& job);

}  // namespace strata::detail::gpu::prefill
