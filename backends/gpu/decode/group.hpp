#pragma once

// The inner step of the quantised GEMV: a warp multiplies one group (256 columns) of 16 weight rows by a
// batch of inputs, with int8 MMAs.
//
// Quad g (lanes 4g to 4g + 3) supplies weight rows g and g + 8, and its lane t receives those rows' sums for
// MMA columns 2t and 2t + 1. In a batch of eight, each column is one input. In a batch of four, input t fills
// both columns, so a lane has half as many scales to apply.

#include "gpu/decode/grid_octets.hpp"

namespace strata::detail::gpu::decode {

template <class Trait>
constexpr scheme scheme_of() {
  return {Trait::weights, octets_of<Trait>::order, Trait::has_minimums ? 1 : -octets_of<Trait>::bias,
          Trait::has_minimums && Trait::has_split_scales};
}

/// Where one lane finds its weights in shared memory.
struct stored_group {
  const std::byte* rows[2];  ///< The start of the group in each of the quad's two rows.
  const void* codebook;
  int weights;  ///< Weights from the group's start to the row's end. Under 256, the group is short.
};

/// Loads the first `Count` of eight words, with 16-byte loads unless `Count` is 1.
template <class Word, int Count>
STRATA_DEVICE void load_first(Word (&to)[Count], const Word (&from)[8]) {
  if constexpr (Count == 1) to[0] = from[0];
#pragma unroll
  for (int i = 0; i < Count / 4; ++i) {
    const uint4 four = reinterpret_cast<const uint4*>(from)[i];
    memcpy(to + 4 * i, &four, sizeof four);
  }
}

/// Holds one group of a batch's activations in registers, and multiplies it by the weights of many tiles.
template <class Trait, int Batch>
class group_gemv {
 public:
  /// The number of inputs for which a lane receives results.
  static constexpr int owned = Batch / 4;

  STRATA_DEVICE static int supplied_input() { return lane_index() / 4 * owned / 2; }
  STRATA_DEVICE static int own_input(int n) { return lane_index() % 4 * owned + n; }

  STRATA_DEVICE void load(const activation_group& supplied, const activation_group* const (&own)[owned]) {
    const int t = lane_index() % 4;
#pragma unroll
    for (int pair = 0; pair < group_pieces / 2; ++pair) {
      const uint4 words = *reinterpret_cast<const uint4*>(supplied.octets[pair][t]);
      inputs_[2 * pair] = {words.x, words.y};
      inputs_[2 * pair + 1] = {words.z, words.w};
    }
#pragma unroll
    for (int n = 0; n < owned; ++n) {
      load_first(input_scales_[n], own[n]->scales);
      if constexpr (Trait::has_minimums || octets::bias != 0) load_first(input_sums_[n], own[n]->sums);
    }
    if constexpr (Trait::has_split_scales && owned == 1) {
#pragma unroll
      for (uint2& input : inputs_) input = only_half(input, lane_index() / 4 % 2);
    }
  }

  /// Computes the group's sum (`g` in quant/arithmetic.hpp) for the lane's two rows and each of its inputs.
  STRATA_DEVICE void multiply(const stored_group& from, float (&sums)[2][owned]) const {
#pragma unroll
    for (int b = 0; b < blocks; ++b) {
      if (b > 0 && 2 * b == blocks && from.weights <= group_weights / 2) break;
      block_sum totals[2][owned] = {};
      int minimums[2][owned] = {};
      add_block(from, b, totals, minimums);
#pragma unroll
      for (int i = 0; i < 2 * owned; ++i) {
        const int row = i / owned, n = i % owned;
        const float scale = input_scales_[n][b];
        if constexpr (octets::surplus_bits > 0) totals[row][n] >>= octets::surplus_bits;
        float sum = fmaf(static_cast<float>(totals[row][n]), Trait::scale(block(from, row, b)) * scale,
                         b == 0 ? 0.0F : sums[row][n]);
        if constexpr (Trait::has_minimums)
          sum =
              fmaf(-static_cast<float>(minimums[row][n]), Trait::min_scale(block(from, row, b)) * scale, sum);
        if (b == 0 || b * Trait::weights < from.weights) sums[row][n] = sum;
      }
    }
  }

 private:
  using octets = octets_of<Trait>;
  using block_sum = typename Trait::block_sum;
  static constexpr int block_pieces = Trait::weights / piece_weights, blocks = group_pieces / block_pieces;

  STRATA_DEVICE static const typename Trait::block& block(const stored_group& from, int row, int b) {
    return reinterpret_cast<const typename Trait::block*>(from.rows[row])[b];
  }

  /// Zeroes the codes of an octet that do not belong to the given half of the piece.
  STRATA_DEVICE static uint2 only_half(uint2 octet, int half) {
    if constexpr (octets::order == code_order::halves)
      return {half == 0 ? octet.x : 0, half == 0 ? 0 : octet.y};
    return lane_index() % 4 / 2 == half ? octet : uint2{};
  }

  /// Unpacks a piece for its sub-scales and minimums alone. The compiler drops the work for the unused codes.
  STRATA_DEVICE static piece scales_of(const stored_group& from, int row, int b, int index) {
    const auto& stored = block(from, row, b);
    piece result =
        unpack_with<Trait>(stored, index, static_cast<const typename Trait::codebook_entry*>(from.codebook));
    if constexpr (requires { octets::sub_scale(stored, 0, 0); }) {
      for (int half = 0; half < 2; ++half) result.scales[half] = octets::sub_scale(stored, index, half);
    }
    return result;
  }

  /// Adds one piece's integer dot products to first[2 * row + input]. If the piece's halves have separate
  /// scales, `first` gets only the first half's, and `second` gets the other's.
  STRATA_DEVICE void multiply_piece(const stored_group& from, int b, int index, int (&first)[4],
                                    int (&second)[4]) const {
    const int t = lane_index() % 4;
    const uint2 upper = octets::octet(block(from, 0, b), index, t, from.codebook);
    const uint2 lower = octets::octet(block(from, 1, b), index, t, from.codebook);
    const uint2 input = inputs_[b * block_pieces + index];
    const auto add = [&](int(&to)[4], uint2 column) {
      mma_s8(to, {upper.x, lower.x, upper.y, lower.y}, {column.x, column.y});
    };
    if constexpr (!Trait::has_split_scales || owned == 1) {
      add(first, input);
      second[0] = first[1];
      second[2] = first[3];
    } else if constexpr (octets::order == code_order::halves) {
      mma_s8(first, {upper.x, lower.x}, {input.x});
      mma_s8(second, {upper.y, lower.y}, {input.y});
    } else {
      add(first, only_half(input, 0));
      add(second, only_half(input, 1));
    }
  }

  STRATA_DEVICE void add_block(const stored_group& from, int b, block_sum (&totals)[2][owned],
                               int (&minimums)[2][owned]) const {
    if constexpr (Trait::has_sub_scales) {
#pragma unroll
      for (int index = 0; index < block_pieces; ++index) {
        int first[4] = {}, second[4] = {};
        multiply_piece(from, b, index, first, second);
#pragma unroll
        for (int i = 0; i < 2 * owned; ++i) {
          const int row = i / owned, n = i % owned;
          const piece factors = scales_of(from, row, b, index);
          totals[row][n] += static_cast<block_sum>(factors.scales[0]) * first[2 * row + n];
          if constexpr (Trait::has_split_scales)
            totals[row][n] += static_cast<block_sum>(factors.scales[1]) * second[2 * row + n];
          if constexpr (Trait::has_minimums) minimums[row][n] += minimums_of(factors, input_sums_[n][index]);
        }
      }
    } else {
      int sums[4] = {}, unused[4];
#pragma unroll
      for (int index = 0; index < block_pieces; ++index) multiply_piece(from, b, index, sums, unused);
#pragma unroll
      for (int i = 0; i < 2 * owned; ++i) {
        const int row = i / owned, n = i % owned;
        totals[row][n] = sums[2 * row + n];
        if constexpr (octets::bias != 0) totals[row][n] += input_sums_[n][b];
        if constexpr (Trait::has_minimums) minimums[row][n] = input_sums_[n][b];
      }
    }
  }

  STRATA_DEVICE static int minimums_of(const piece& factors, std::int32_t sums) {
    if constexpr (!Trait::has_split_scales) return factors.minimums[0] * sums;
    return factors.minimums[0] * static_cast<std::int16_t>(sums) +
           factors.minimums[1] * ((sums + 0x8000) >> 16);
  }

  uint2 inputs_[group_pieces];
  std::int32_t input_sums_[owned][Trait::has_sub_scales ? group_pieces : blocks];
  float input_scales_[owned][blocks];
};

}  // namespace strata::detail::gpu::decode
