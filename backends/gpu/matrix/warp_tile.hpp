#pragma once

// Matmuls of 16-bit floats in which a warp computes 16 rows of float sums. Each kind of GPU has its own
// layout, so a kernel asks the functions of warp_layout.hpp which sums a lane holds. All kinds offer these
// classes, whose multiplying functions all lanes of a warp must call together:
//
// `row_operand<Depth>(own, valid)`
//     16 rows of fp16, in registers. `own(r)` is the address of row `own_row(r)`. Elements from `valid` on
//     are zero, and are not read.
//   `multiply(source, first, sums)`
//     adds to column n of the sums the dot products with the source's row n, from its element `first` on.
//
// `weight_operand`
//     16 x 16 weights, made from sums. `set(r, c, x, y)` gives those in the lane's columns c and c + 1.
//
// `weighted_sums<Width>`
//     16 rows of `Width` sums. A lane holds `at(values, r, n)`, in column `column(n)`, in runs of `adjacent`.
//   `add(weights, source, first)`
//     adds the weights times the source's rows, from their element `first` on.
//
// `bf16_operands<Rows, Columns>`, where `has_matrix_unit`
//     16 elements, in two chunks of eight, of 16 * `Rows` rows and 16 * `Columns` columns.
//   `load(row, column)`
//     takes them from shared memory. `row(tile, i, chunk)` is the address of a chunk of row 16 * tile + i.
//   `add_to<Crossed>(sums)`
//     adds their products. `Crossed` swaps the columns' two chunks.
//
// A source is a `shared_rows`. Without STRATA_MMA, it can be any class with the same `read` and `unroll`.

#include "gpu/matrix/warp_layout.hpp"

#if defined(STRATA_MMA)
#include "gpu/matrix/mma_tile.hpp"
#elif defined(STRATA_WMMA)
#include "gpu/matrix/wmma_tile.hpp"
#else
#include "gpu/matrix/fma_tile.hpp"
#endif

namespace strata::detail::gpu::warp_tile {

/// Like `row_operand::multiply`, for rows of up to `Size` elements that are used once. They pass through the
/// registers in slices.
template <int Size, class Own, class Source, int Parts>
STRATA_DEVICE void add_dot_products(float (&sums)[Parts][4], Own own, const Source& source, int size) {
  constexpr int slice = Size < 128 ? Size : 128;
#pragma unroll 1
  for (int first = 0; first < size; first += slice)
    row_operand<slice>([&](int r) { return own(r) + first; }, size - first).multiply(source, first, sums);
}

}  // namespace strata::detail::gpu::warp_tile
