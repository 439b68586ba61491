#pragma once

#include "gpu/prefill/activations.hpp"
#include "strata/quant/format.hpp"

namespace strata::detail::gpu::prefill {

/// A GEMM of quantised weights and int8 activations. For each row r that a tile names, out[r] is the tile's
/// weight matrix times input row r / `divisor`.
struct integer_gemm {
  row_tiles tiles;
  std::size_t offset;  ///< Byte offset of the matrix from a tile's `weights`.
  int rows;
  int columns;
  integer_input input;
  int divisor;
  strided<float> out;
};

/// A thread block multiplies a band of `band_rows` weight rows by a tile of input rows, whose height is a
/// multiple of `tile_step`.
inline constexpr int band_rows = 128;
inline constexpr int tile_step = 16;
inline constexpr int max_tile_height = 96;

/// The greatest tile height that is worth using for a format, given the GPU's registers and shared memory.
int tallest_tile(const stream& on, weight_format format);

/// Defined in integer_kernel.hpp. Several .cu files each instantiate a few formats, to compile in parallel.
template <class Format>
void multiply_as(const stream& on, const integer_gemm& job);

void multiply(const stream& on, weight_format format, const integer_gemm& job);

}  // namespace strata::detail::gpu::prefill
