#pragma once

// The integer GEMM's inner step (see weight_group.hpp) for GPUs that have only `dot4`.
//
// A warp is eight quads of four lanes. Each quad holds four weight rows, and its lane t holds the t-th
// quarter of their group. So 16 bytes of an input row, read from shared memory, serve 16 dot products. The
// quad takes four input rows at a time, and then its lanes exchange their sums, so that lane t has all those
// of the t-th.

#include "gpu/prefill/weight_group.hpp"

namespace strata::detail::gpu::prefill {

/// Without NVIDIA's MMAs, a tile of this height makes unpacking a small part of the work.
inline constexpr int plain_tile_height = 64;

template <class Format>
class dot4_weights {
  using group = weight_group<Format>;
  using block_sum = typename group::block_sum;

  static constexpr int quarter_words = group_weights / 16;
  /// The blocks of which a quarter holds all or a part.
  static constexpr int own_blocks = ceil_div(group::blocks, 4);

 public:
  static constexpr int warp_rows = 32, lane_rows = 4, lane_inputs = tile_step / 4;
  static constexpr int capacity = plain_tile_height, trade_bytes = 0;
  static constexpr bool unrolls_steps = false;

  STRATA_DEVICE static int first_row() { return lane_index() / 4 * lane_rows; }
  STRATA_DEVICE static int row_lane() { return lane_index() % 4; }
  STRATA_DEVICE static int input_of(int i) { return 4 * i + row_lane(); }

  STRATA_DEVICE void unpack(const stored_group<Format, lane_rows>& from) {
#pragma unroll
    for (int r = 0; r < lane_rows; ++r) {
#pragma unroll
      for (int b = 0; b < group::blocks; ++b) scales_[b].read(from, r, b);
      if constexpr (group::scales_minimums) minimums_[r] = group::minimum_bytes(*from.rows[r], row_lane());
#pragma unroll
      for (int own = 0; own < 2; ++own) {
        const int p = 2 * row_lane() + own;
#pragma unroll
        for (int t = 0; t < 4; ++t) {
          const uint2 octet = group::octet(from.rows[r], p, t, from.codebook);
          codes_[r][8 * own + (group::has_adjacent_words ? 2 * t : t)] = octet.x;
          codes_[r][8 * own + (group::has_adjacent_words ? 2 * t + 1 : t + 4)] = octet.y;
        }
        if constexpr (group::spans > 0) sub_scales_[r][own][0] = group::sub_scale(from.rows[r], p, 0);
        if constexpr (group::spans > 1) sub_scales_[r][own][1] = group::sub_scale(from.rows[r], p, 1);
      }
    }
  }

  STRATA_DEVICE void multiply(float (&sums)[lane_inputs][lane_rows], const input_step& step) const {
#pragma unroll
    for (int i = 0; i < lane_inputs; ++i)
      if (i == 0 || 4 * i < step.count)
        multiply_four(sums[i], step.codes + 4 * i * input_stride, step.notes + 4 * i * group::notes_stride);
  }

 private:
  /// Computes the sums for the t-th of four input rows in lane t. In round c, a lane works for the lane whose
  /// index differs from its own by the bits of c.
  STRATA_DEVICE void multiply_four(float (&sums)[lane_rows], const std::byte* codes,
                                   const std::byte* notes) const {
    block_sum parts[lane_rows][own_blocks][4];
    int minimums[lane_rows] = {};
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const auto exchange = [&](auto value) { return c == 0 ? value : shuffle_xor(value, c); };
      const int row = c ^ row_lane();
      uint4 words[quarter_words / 4];
#pragma unroll
      for (int i = 0; i < quarter_words / 4; ++i)
        words[i] = object_at<uint4>(codes + row * input_stride + 64 * row_lane() + 16 * i);
#pragma unroll
      for (int r = 0; r < lane_rows; ++r) {
#pragma unroll
        for (int b = 0; b < own_blocks; ++b) parts[r][b][c] = exchange(block_part(r, b, words));
        if constexpr (group::scales_minimums) {
          const std::uint32_t* digits = group::notes_at(notes, row).sums + row_lane();
          minimums[r] += exchange(dot4(minimums_[r], digits[4], 16 * dot4(minimums_[r], digits[0], 0)));
        }
      }
    }
    const typename group::notes own = group::notes_at(notes, row_lane());
#pragma unroll
    for (int r = 0; r < lane_rows; ++r) {
      if constexpr (group::blocks == 1) {
        const block_sum* four = parts[r][0];
        scales_[0].add(sums[r], r, 0, static_cast<float>(four[0] + four[1] + four[2] + four[3]),
                       static_cast<float>(minimums[r]), own);
      } else {
#pragma unroll
        for (auto& four : parts[r]) sort_by_quarter(four);
#pragma unroll
        for (int b = 0; b < group::blocks; ++b) {
          const auto total = parts[r][b % own_blocks][b / own_blocks];
          scales_[b].add(sums[r], r, b, static_cast<float>(total), 0, own);
        }
      }
    }
  }

  /// This lane's part of I of quant/arithmetic.hpp, for row r and the b-th block of its quarter.
  STRATA_DEVICE block_sum block_part(int r, int b, const uint4 (&input)[quarter_words / 4]) const {
    constexpr int halves = 4 / own_blocks;
    block_sum sum = 0;
    int dot = 0;
#pragma unroll
    for (int half = b * halves; half < (b + 1) * halves; ++half) {
      const std::uint32_t* codes = codes_[r] + 4 * half;
      const uint4 words = input[half];
      dot = dot4(codes[3], words.w,
                 dot4(codes[2], words.z, dot4(codes[1], words.y, dot4(codes[0], words.x, dot))));
      if (group::spans == 2 || (group::spans == 1 && half % 2 == 1)) {
        sum = group::add_span(sum, dot, sub_scales_[r][half / 2][group::spans == 2 ? half % 2 : 0]);
        dot = 0;
      }
    }
    return group::spans == 0 ? static_cast<block_sum>(dot) : sum;
  }

  /// Reorders the values of the four rounds by the quarters that they came from.
  STRATA_DEVICE static void sort_by_quarter(block_sum (&values)[4]) {
    const auto swap_if = [](bool swaps, block_sum& a, block_sum& b) {
      const block_sum first = a, second = b;
      a = swaps ? second : first;
      b = swaps ? first : second;
    };
    const bool is_odd = row_lane() % 2 == 1, is_late = row_lane() >= 2;
    swap_if(is_odd, values[0], values[1]), swap_if(is_odd, values[2], values[3]);
    swap_if(is_late, values[0], values[2]), swap_if(is_late, values[1], values[3]);
  }

  std::uint32_t codes_[lane_rows][quarter_words];
  block_sum sub_scales_[lane_rows][2][2];
  block_scales<Format, lane_rows> scales_[group::blocks];
  std::uint32_t minimums_[lane_rows];
};

}  // namespace strata::detail::gpu::prefill
