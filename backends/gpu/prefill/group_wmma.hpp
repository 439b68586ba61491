#pragma once

// The integer GEMM's inner step (see weight_group.hpp) on the matrix cores of RDNA 3 and 4.
//
// The inputs are the WMMAs' A, and the weights are their B. So lanes l and l + 16 hold weight row l and get
// only its sums, and need no other row's scales.

#include "gpu/matrix/wmma.hpp"
#include "gpu/prefill/group_dot4.hpp"

#ifdef STRATA_WMMA

namespace strata::detail::gpu::prefill {

template <class Format>
class wmma_weights {
  using group = weight_group<Format>;
  using block_sum = typename group::block_sum;
  using operand = wmma::operand<std::int8_t>;

 public:
  static constexpr int warp_rows = 16, lane_rows = 1, lane_inputs = 8;
  static constexpr int capacity = plain_tile_height, trade_bytes = 0;
  static constexpr bool unrolls_steps = false;

  STRATA_DEVICE static int first_row() { return lane_index() % warp_rows; }
  STRATA_DEVICE static int row_lane() { return lane_index() / warp_rows; }
  STRATA_DEVICE static int input_of(int i) { return wmma::sum_row(i); }

  /// Each of a row's two lanes unpacks two octets of every piece.
  STRATA_DEVICE void unpack(const stored_group<Format, lane_rows>& from) {
    const auto* row = from.rows[0];
#pragma unroll
    for (int b = 0; b < group::blocks; ++b) scales_[b].read(from, 0, b);
#pragma unroll
    for (int p = 0; p < group_pieces; ++p) {
      const auto octet = [&](int i) {
        return group::octet(row, p, group::has_adjacent_words ? 2 * i + row_lane() : 2 * row_lane() + i,
                            from.codebook);
      };
      const uint2 first = octet(0), second = octet(1);
      codes_[p][0] = operand_of(first.x, group::has_adjacent_words ? first.y : second.x);
      codes_[p][1] = operand_of(group::has_adjacent_words ? second.x : first.y, second.y);
      if constexpr (group::spans > 0) sub_scales_[p][0] = group::sub_scale(row, p, 0);
      if constexpr (group::spans > 1) sub_scales_[p][1] = group::sub_scale(row, p, 1);
    }
    if constexpr (group::scales_minimums)
      minimums_ = operand_of(group::minimum_bytes(*row, 2 * row_lane()),
                             group::minimum_bytes(*row, 2 * row_lane() + 1));
  }

  STRATA_DEVICE void multiply(float (&sums)[lane_inputs][lane_rows], const input_step& step) const {
    const std::byte* input = step.codes + lane_index() % 16 * input_stride + wmma::first_depth();
    int minimums[lane_inputs] = {};
    if constexpr (group::scales_minimums) {
      const std::byte* digits = step.notes + lane_index() % 16 * group::notes_stride +
                                offsetof(large_block_notes, sums) + wmma::first_depth();
      wmma::multiply(minimums, object_at<operand>(digits), minimums_);
#pragma unroll
      for (int& sum : minimums) sum *= 16;
      wmma::multiply(minimums, object_at<operand>(digits + 16), minimums_);
    }
#pragma unroll
    for (int b = 0; b < group::blocks; ++b) {
      if (2 * b == group::blocks && step.is_short) break;
      block_sum products[lane_inputs] = {};
      block_products(products, input, b);
#pragma unroll
      for (int i = 0; i < lane_inputs; ++i) {
        scales_[b].add(sums[i][0], 0, b, static_cast<float>(products[i]), static_cast<float>(minimums[i]),
                       group::notes_at(step.notes, input_of(i)));
      }
    }
  }

 private:
  /// Makes an operand of 16 bytes, of which a row's first lane has the first eight.
  STRATA_DEVICE static operand operand_of(std::uint32_t first, std::uint32_t second) {
#if STRATA_WMMA == 3
    const std::uint32_t third = shuffle_xor(first, warp_rows), fourth = shuffle_xor(second, warp_rows);
    const bool later = row_lane() == 1;
    return {{later ? third : first, later ? fourth : second, later ? first : third, later ? second : fourth}};
#else
    return {{first, second}};
#endif
  }

  /// Adds I of quant/arithmetic.hpp for block b to `sums`, which are zero.
  STRATA_DEVICE void block_products(block_sum (&sums)[lane_inputs], const std::byte* input, int b) const {
    int dots[lane_inputs] = {};
#pragma unroll
    for (int half = 0; half < 2 * group::block_pieces; ++half) {
      const int p = b * group::block_pieces + half / 2;
      const auto own = object_at<operand>(input + p * piece_weights + half % 2 * 16);
      if constexpr (group::spans == 0) {
        wmma::multiply(sums, own, codes_[p][half % 2]);
      } else {
        wmma::multiply(dots, own, codes_[p][half % 2]);
        if (group::spans == 1 && half % 2 == 0) continue;
#pragma unroll
        for (int i = 0; i < lane_inputs; ++i) {
          sums[i] = group::add_span(sums[i], dots[i], sub_scales_[p][half % group::spans]);
          dots[i] = 0;
        }
        if (half % 4 == 3) sync_warp();  // Otherwise Clang reads all inputs at once, and spills.
      }
    }
  }

  operand codes_[group_pieces][2];
  block_sum sub_scales_[group_pieces][2];
  block_scales<Format, lane_rows> scales_[group::blocks];
  operand minimums_;
};

}  // namespace strata::detail::gpu::prefill

#endif
