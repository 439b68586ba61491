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

/// A thread block multiplies a band of weight rows, `warp_rows` for each of its warps, by a tile of input
/// rows, whose height is a multiple of `tile_step`.
inline constexpr int warp_rows = 32;
inline constexpr int tile_step = 16;
inline constexpr int max_tile_height = 96;

/// The greatest tile height that is worth using for a format, given the GPU's registers and shared memory,
/// when each weight matrix meets about `usual_rows` input rows.
int tallest_tile(const stream& on, weight_format format, int usual_rows);

/// The warps in a thread block, for tiles of this height.
///
/// A multiprocessor has registers for eight warps. Two blocks of four hide each other's barriers, but each
/// needs its own inputs in shared memory, and a GeForce's 99 KiB then allow only short tiles. Weights are
/// unpacked once for each tile, so formats that are slow to unpack gain 15 to 30% from one block of eight
/// with a tile twice as tall.
int block_warps(const stream& on, weight_format format, int height);
inline constexpr int usual_block_warps = 4, most_block_warps = 8;

/// Defined in integer_kernel.hpp. Several .cu files each instantiate a few formats, to compile in parallel.
template <class Format>
void multiply_as(const stream& on, const integer_gemm& job, int warps);

void multiply(const stream& on, weight_format format, const integer_gemm& job);

}  // namespace strata::detail::gpu::prefill
