#pragma once

// Portable versions of the tensor-core and asynchronous-copy functions, for GPUs that lack the instructions.
// A vendor's device.hpp includes this after defining its shuffles and `dot4`.
//
// Fragments are laid out as in PTX's mma. A matmul's inner dimension is one or two halves of four 32-bit
// words. With g = lane / 4 and t = lane % 4, in half h, a[2h] is word t of row g, a[2h + 1] is word t of row
// g + 8, and b[h] is word t of column g. The sums c are at (row, column) (g, 2t), (g, 2t + 1), (g + 8, 2t)
// and (g + 8, 2t + 1).

#include "strata/core/half.hpp"

namespace strata::detail::gpu::portable {

/// Accumulates one half of the inner dimension, by `c = accumulate(word of a, word of b, c)`.
template <class Sum, class Accumulate>
STRATA_DEVICE void multiply_half(Sum (&c)[4], std::uint32_t upper, std::uint32_t lower, std::uint32_t b,
                                 Accumulate accumulate) {
  const int row_lane = lane_index() & ~3;
  const int column_lane = lane_index() % 4 * 8;
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    const std::uint32_t rows[2] = {shuffle(upper, row_lane + word), shuffle(lower, row_lane + word)};
    const std::uint32_t columns[2] = {shuffle(b, column_lane + word), shuffle(b, column_lane + 4 + word)};
#pragma unroll
    for (int i = 0; i < 4; ++i) c[i] = accumulate(rows[i / 2], columns[i % 2], c[i]);
  }
}

STRATA_DEVICE void mma_s8(int (&c)[4], const std::uint32_t (&a)[2], const std::uint32_t (&b)[1]) {
  multiply_half(c, a[0], a[1], b[0],
                [](std::uint32_t x, std::uint32_t y, int sum) { return dot4(x, y, sum); });
}

STRATA_DEVICE void mma_s8(int (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  portable::mma_s8(c, {a[0], a[1]}, {b[0]});
  portable::mma_s8(c, {a[2], a[3]}, {b[1]});
}

template <class Half>
STRATA_DEVICE void mma_halves(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  const auto dot2 = [](std::uint32_t x, std::uint32_t y, float sum) {
    const auto value = [](std::uint32_t bits) { return to_float(Half{static_cast<std::uint16_t>(bits)}); };
    return fmaf(value(x >> 16), value(y >> 16), fmaf(value(x), value(y), sum));
  };
  multiply_half(c, a[0], a[1], b[0], dot2);
  multiply_half(c, a[2], a[3], b[1], dot2);
}

STRATA_DEVICE void mma_f16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  mma_halves<float16>(c, a, b);
}

STRATA_DEVICE void mma_bf16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  mma_halves<bfloat16>(c, a, b);
}

/// Like `ldmatrix`, loads four 8 x 8 matrices from shared memory. Lane 8m + r passes the address of row r (16
/// bytes) of matrix m. Fragment m receives word t of that matrix's row g.
STRATA_DEVICE void load_fragments(std::uint32_t (&fragments)[4], const void* shared_row) {
  const auto own = reinterpret_cast<std::uintptr_t>(shared_row);
#pragma unroll
  for (int m = 0; m < 4; ++m) {
    const auto* row = reinterpret_cast<const std::uint32_t*>(shuffle(own, 8 * m + lane_index() / 4));
    fragments[m] = row[lane_index() % 4];
  }
  sync_warp();
}

/// Like `ldmatrix.trans`: fragment m receives 16-bit value g of rows 2t and 2t + 1 of matrix m.
STRATA_DEVICE void load_fragments_transposed(std::uint32_t (&fragments)[4], const void* shared_row) {
  const auto own = reinterpret_cast<std::uintptr_t>(shared_row);
#pragma unroll
  for (int m = 0; m < 4; ++m) {
    const int first = 8 * m + lane_index() % 4 * 2;
    const std::uint32_t low = reinterpret_cast<const std::uint16_t*>(shuffle(own, first))[lane_index() / 4];
    const std::uint32_t high =
        reinterpret_cast<const std::uint16_t*>(shuffle(own, first + 1))[lane_index() / 4];
    fragments[m] = low | high << 16;
  }
  sync_warp();
}

STRATA_DEVICE void copy_async16(void* shared, const void* global, bool wanted = true) {
  // As a struct, the words would go through a Radeon's scratch memory.
  std::uint32_t x = 0, y = 0, z = 0, w = 0;
  if (wanted) {
    const uint4 words = *static_cast<const uint4*>(global);
    x = words.x, y = words.y, z = words.z, w = words.w;
  }
  *static_cast<uint4*>(shared) = uint4{x, y, z, w};
}

STRATA_DEVICE void commit_copies() {}

template <int Pending>
STRATA_DEVICE void await_copies() {}

}  // namespace strata::detail::gpu::portable
