#pragma once

#include "gpu/prompt/activations.hpp"
#include "strata/quant/format.hpp"

#ifndef V_TILES
#define V_TILES 2
#define V_TALLEST 64
#define V_WARPS 4
#define V_BLOCKS 2
#define V_STEP 16
#endif

namespace strata::detail::gpu::prompt {

/// For each row r of the tiles: out[r] = a quantised matrix of the tile's times input row r / `divisor`.
struct integer_product {
  row_tiles tiles;
  std::size_t offset;  ///< Of the matrix within a tile's weights.
  int rows;
  int columns;
  integer_input input;
  int divisor;
  strided<float> out;
};

/// A block multiplies a band of so many weight rows by a tile, whose height is a multiple of `tile_step`.
inline constexpr int band_rows = 16 * V_TILES * V_WARPS;
inline constexpr int tile_step = V_STEP;
inline constexpr int max_tile_height = V_TALLEST;

/// The greatest height at which every format fits the device's shared memory.
inline int tallest_tile(const stream& on) {
  return on.max_shared_bytes >= 96 * 1024 ? max_tile_height : max_tile_height / 2;
}

/// Defined in integer_kernel.hpp, and instantiated for a few formats in each of several units.
template <class Format>
void multiply_as(const stream& on, const integer_product& job);

void multiply(const stream& on, weight_format format, const integer_product& job);

}  // namespace strata::detail::gpu::prompt
