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
  /// For a dense matrix, optional room of `unpacked_band_bytes` for each `dense_band_rows` weight rows. The
  /// weights are then unpacked there once, and not again for each tile. That changes no result.
  std::byte* unpacked = nullptr;
};

/// A thread block multiplies a band of weight rows, at most `most_warp_rows` for each of its warps, by a tile
/// of input rows, `tile_step` of them at a time.
inline constexpr int most_warp_rows = 32;
inline constexpr int tile_step = 16;
inline constexpr int max_tile_height = 96;
inline constexpr int usual_block_warps = 4, most_block_warps = 8;
/// The band and the tile of the kernel for weights that were unpacked beforehand.
inline constexpr int dense_band_rows = usual_block_warps * most_warp_rows, dense_tile_rows = 128;

/// The greatest tile height that the GPU's registers allow for a format.
int tallest_tile(weight_format format);

/// See `integer_gemm::unpacked`. It is zero if the GPU or the format has no kernel for unpacked weights.
std::size_t unpacked_band_bytes(const stream& on, weight_format format, int columns);

/// Multiplies by the weights that `job.unpacked` holds already.
void multiply_unpacked(const stream& on, weight_format format, const integer_gemm& job);

/// The order of the input's codes in a GEMM of this format.
code_order input_order(weight_format format);

/// The layout in `room` of the input to a GEMM of this format.
integer_input input_for(weight_format format, int rows, int columns, std::byte* room);

/// Defined in integer_kernel.hpp. Several .cu files each instantiate a few formats, to compile in parallel.
template <class Format>
void multiply_as(const stream& on, const integer_gemm& job);

void multiply(const stream& on, weight_format format, const integer_gemm& job);

}  // namespace strata::detail::gpu::prefill
