#pragma once

// The inner step of the integer GEMM: steps 2 to 4 of quant/arithmetic.hpp with int8 MMAs, for one group (256
// columns) of 16 weight rows and 8 input rows. In lane t of a quad, element i of the four results belongs to
// the quad's weight row i / 2 and to input row 2t + i % 2.

#include "gpu/prefill/activations.hpp"
#include "gpu/prefill/weight_fragments.hpp"

namespace strata::detail::gpu::prefill {

/// One group of eight input rows, as the B fragments of the MMAs, with their scales and sums.
template <class Format>
struct input_fragments {
  static constexpr int blocks = weight_fragments<Format>::blocks;

  /// In shared memory, a row is its codes followed by as many 16-byte chunks of its scales and sums as the
  /// format reads. The stride is an odd number of chunks, which avoids bank conflicts among eight rows.
  static constexpr int note_chunks = ceil_div(blocks, 4) + (Format::has_minimums ? 2 : 0);
  static constexpr int stride = 16 * ((group_weights / 16 + note_chunks) | 1);

  std::uint32_t codes[group_pieces][2];
  float scales[2][blocks];
  float sums[2][blocks];         ///< For blocks of fewer than 256 weights.
  std::uint32_t half_sums[2]{};  ///< For a block of 256: the sums, as the B fragment of an fp16 MMA.

  STRATA_DEVICE explicit input_fragments(const std::byte* rows) {
    const int lane = lane_index();
#pragma unroll
    for (int p = 0; p < group_pieces; p += 2) {
      std::uint32_t two[4];
      load_fragments(two, rows + lane % 8 * stride + lane / 8 * 16 + p * piece_weights);
#pragma unroll
      for (int i = 0; i < 4; ++i) codes[p + i / 2][i % 2] = two[i];
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const std::byte* notes = rows + (lane % 4 * 2 + i) * stride + group_weights;
      read_floats(scales[i], notes);
      if constexpr (Format::has_minimums && blocks > 1) {
        read_floats(sums[i], notes + offsetof(small_block_notes, sums));
      } else if constexpr (Format::has_minimums) {
        const std::byte* halves =
            rows + lane / 4 * stride + group_weights + offsetof(large_block_notes, sums);
        half_sums[i] = object_at<std::uint32_t>(halves + 16 * i + lane % 4 * 4);
      }
    }
  }

 private:
  STRATA_DEVICE static void read_floats(float (&to)[blocks], const std::byte* from) {
    if constexpr (blocks == 1) {
      to[0] = object_at<float>(from);
    } else {
#pragma unroll
      for (int b = 0; b < blocks; b += 4) {
        const float4 four = object_at<float4>(from + b * sizeof(float));
        to[b] = four.x, to[b + 1] = four.y, to[b + 2] = four.z, to[b + 3] = four.w;
      }
    }
  }
};

template <class Format>
STRATA_DEVICE void add_half_piece(int (&dots)[4], const weight_fragments<Format>& weights,
                                  const input_fragments<Format>& input, int p, int half) {
  const std::uint32_t left[2] = {weights.codes[p][2 * half], weights.codes[p][2 * half + 1]};
  const std::uint32_t right[1] = {input.codes[p][half]};
  mma_s8(dots, left, right);
}

template <class Format>
STRATA_DEVICE void add_piece(int (&sums)[4], const weight_fragments<Format>& weights,
                             const input_fragments<Format>& input, int p) {
  if constexpr (!weight_fragments<Format>::keeps_sub_scales) {
    mma_s8(sums, weights.codes[p], input.codes[p]);
  } else if constexpr (!Format::has_split_scales) {
    int dots[4] = {};
    mma_s8(dots, weights.codes[p], input.codes[p]);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += dots[i] * weights.sub_scales[i / 2][p][0];
  } else {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int dots[4] = {};
      add_half_piece(dots, weights, input, p, half);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += dots[i] * weights.sub_scales[i / 2][p][half];
    }
  }
}

/// Computes float(I) of quant/arithmetic.hpp. A small block's sum stays below 2^22, so it can be accumulated
/// directly in the mantissa of a float whose last place is 1 / gain. That replaces an int-to-float
/// conversion, which is slow on many GPUs, with a subtraction.
template <class Format>
STRATA_DEVICE void block_sums(float (&to)[4], const weight_fragments<Format>& weights,
                              const input_fragments<Format>& input, int block) {
  using fragments = weight_fragments<Format>;
  constexpr bool small = fragments::blocks > 1, negated = fragments::gain < 0;
  constexpr float base = rounding_shift / (negated ? -fragments::gain : fragments::gain);
  const int start = small ? bits_as<int>(+base) : 0;
  int sums[4] = {start, start, start, start};
#pragma unroll
  for (int p = 0; p < fragments::block_pieces; ++p)
    add_piece(sums, weights, input, block * fragments::block_pieces + p);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float gained = small ? bits_as<float>(sums[i]) - base : static_cast<float>(sums[i]);
    to[i] = negated ? -gained : gained;
  }
}

/// Computes I of quant/arithmetic.hpp for a format whose `block_sum` is a float. Each 16 weights' integer sum
/// is accumulated in a float's mantissa, as above.
template <class Format>
STRATA_DEVICE void float_block_sums(float (&to)[4], const weight_fragments<Format>& weights,
                                    const input_fragments<Format>& input, int block) {
  constexpr int spans = 2 * weight_fragments<Format>::block_pieces;
  const int start = bits_as<int>(+rounding_shift);
#pragma unroll
  for (int span = 0; span < spans; ++span) {
    const int p = (block * spans + span) / 2, half = span % 2;
    int dots[4] = {start, start, start, start};
    add_half_piece(dots, weights, input, p, half);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      to[i] = fmaf(bits_as<float>(dots[i]) - rounding_shift, weights.sub_scales[i / 2][p][half],
                   span == 0 ? 0.0F : to[i]);
  }
}

/// Computes float(M) of quant/arithmetic.hpp. In a block of 256, all terms and partial sums are integers
/// below 2^21, so an MMA with fp16 operands and float accumulators is exact.
template <class Format>
STRATA_DEVICE void block_minimums(float (&to)[4], const weight_fragments<Format>& weights,
                                  const input_fragments<Format>& input, int block) {
  constexpr bool small = weight_fragments<Format>::blocks > 1;
#pragma unroll
  for (int i = 0; i < 4; ++i) to[i] = small ? input.sums[i % 2][block] : 0;
  if constexpr (!small) mma_f16(to, weights.minimums, input.half_sums);
}

template <class Format>
STRATA_DEVICE void add_group(float (&totals)[4], const weight_fragments<Format>& weights,
                             const input_fragments<Format>& input) {
  float group[4] = {};
#pragma unroll
  for (int b = 0; b < weight_fragments<Format>::blocks; ++b) {
    float sums[4];
    if constexpr (std::is_same_v<typename Format::block_sum, float>) {
      float_block_sums(sums, weights, input, b);
    } else {
      block_sums(sums, weights, input, b);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      group[i] = fmaf(sums[i], weights.scales[i / 2][b] * input.scales[i % 2][b], group[i]);
    if constexpr (Format::has_minimums) {
      block_minimums(sums, weights, input, b);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        group[i] = fmaf(-sums[i], weights.min_scales[i / 2][b] * input.scales[i % 2][b], group[i]);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) totals[i] += group[i];
}

}  // namespace strata::detail::gpu::prefill
