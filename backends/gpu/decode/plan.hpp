#pragma once

// What the host tells the product kernel, and the part of it that falls to one block.

#include "gpu/decode/products.hpp"

namespace strata::detail::gpu::decode {

inline constexpr int product_warps = 16;
inline constexpr int product_threads = product_warps * warp_size;

/// A tile is the rows of a matrix that are multiplied together.
inline constexpr int tile_rows = 16;
inline constexpr int float_tile_rows = 8;

/// The partial sums of one group of a tile.
inline constexpr int tile_sums = tile_rows * batch_capacity;

/// The most stages that shared memory holds.
inline constexpr int most_stages = 4;

struct product_plan {
  product_list list;
  expert_source experts;  ///< Has no list if the matrices are dense.
  small_divisor by_picks;
  int rows;        ///< Of the window.
  int batch_rows;  ///< The most of them that a block takes.
  int groups;      ///< In a row.

  // Shared memory starts with the partial sums, through whose room gated inputs pass first. Then come:
  int inputs_at, codebook_at, stages_at;
};

/// Some rows of one matrix, times some rows of the window.
struct slice {
  const std::byte* weights;   ///< Of its first row.
  int first, count;           ///< Of the matrix's rows.
  const std::int16_t* picks;  ///< An expert's. Null if the matrix is dense.
  int first_input, inputs;    ///< Of those picks, or of the window's rows.

  /// Inputs beyond the last repeat it.
  STRATA_DEVICE int output_row(int input) const {
    const int index = first_input + min(input, inputs - 1);
    return picks ? picks[index] : index;
  }
};

template <class T = std::byte>
STRATA_DEVICE T* shared_at(int offset) {
  return reinterpret_cast<T*>(dynamic_shared<std::byte>() + offset);
}

/// The shuffle shows the compiler that all lanes agree, so it keeps what follows from this in one copy a
/// warp.
STRATA_DEVICE int warp_index() { return shuffle(static_cast<int>(threadIdx.x / warp_size), 0); }

void launch_products(const stream& on, dim3 grid, std::size_t shared_bytes, const product_plan& plan);

}  // namespace strata::detail::gpu::decode
