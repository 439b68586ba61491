#pragma once

// What the host tells the product kernel, and the part of it that falls to one block.

#include "gpu/decode/products.hpp"

namespace strata::detail::gpu::decode {

inline constexpr int product_threads = 256;
inline constexpr int product_warps = product_threads / warp_size;

/// A block multiplies so many rows of a float matrix at a time.
inline constexpr int float_tile_rows = 8;

/// Divides numbers below 2048 by one that is at most 512, with a multiplication.
struct small_divisor {
  unsigned inverse;

  static constexpr small_divisor of(int divisor) { return {(1U << 20) / divisor + 1}; }
  STRATA_DEVICE int divide(int number) const { return static_cast<int>(number * inverse >> 20); }
};

struct product_plan {
  product_list list;
  expert_source experts;  ///< Has no list if the matrices are dense.
  int rows;               ///< Of the window.
  int batch_rows;         ///< The most of them that a block holds at a time.
  int groups;             ///< In a row.
  int abreast;            ///< So many neighbouring threads take the same group, and so share their reads.
  int prefetch_bytes;     ///< How far a block asks the L2 cache to read ahead.
  int prefetch_stride;
  small_divisor by_groups, by_picks;

  // Shared memory starts with a tile of weights. Then come:
  int codebook_at, inputs_at;
  int partials_at;  ///< Gated inputs pass through here first.
  int partials_per_row;
};

/// Some rows of one matrix, times some rows of the window.
struct slice {
  const std::byte* weights;   ///< Of its first row.
  int first, count;           ///< Of the matrix's rows.
  const std::int16_t* picks;  ///< An expert's. Null if the matrix is dense.
  int first_input, inputs;    ///< Of those picks, or of the window's rows.

  STRATA_DEVICE int output_row(int input) const {
    return picks ? picks[first_input + input] : first_input + input;
  }
};

/// The block asks the L2 cache for the bytes from `first` up to `last`.
STRATA_DEVICE void prefetch_bytes(const product_plan& plan, const std::byte* from, int first, int last) {
  const int line = plan.prefetch_stride;
#pragma unroll 1
  for (int at = first + static_cast<int>(threadIdx.x) * line; at < last; at += product_threads * line)
    prefetch_l2(from + at);
}

void launch_products(const stream& on, dim3 grid, std::size_t shared_bytes, const product_plan& plan);

}  // namespace strata::detail::gpu::decode
