#pragma once

// The inner step of the quantised GEMV (see group.hpp), with NVIDIA's int8 MMAs. The inputs stay in
// registers.
//
// Quad g (lanes 4g to 4g + 3) supplies weight rows g and g + 8, and its lane t receives those rows' sums for
// MMA columns 2t and 2t + 1. In a batch of eight, each column is one input. In a batch of four, input t fills
// both columns, so a lane has half as many scales to apply.

#include "gpu/decode/group.hpp"

#ifdef STRATA_MMA

namespace strata::detail::gpu::decode {

template <class Trait, int Batch>
class group_gemv {
 public:
  STRATA_DEVICE group_gemv(int lane, activation_group* /*room*/, int /*inputs*/) : lane_(lane) {}

  STRATA_DEVICE int first_row() const { return lane_ / 4; }

  STRATA_DEVICE int first_input() const { return own_input(0); }

  STRATA_DEVICE void load(const activation_group* groups, int index) {
    const activation_group& supplied = groups[shuffle(index, lane_ / 4 * owned / 2)];
#pragma unroll
    for (int pair = 0; pair < group_pieces / 2; ++pair) {
      const uint4 words = *reinterpret_cast<const uint4*>(supplied.octets[pair][lane_ % 4]);
      inputs_[2 * pair] = {arrived(words.x), words.y};
      inputs_[2 * pair + 1] = {words.z, words.w};
    }
#pragma unroll
    for (int n = 0; n < owned; ++n) {
      const activation_group& own = groups[owned == 1 ? index : shuffle(index, own_input(n))];
      load_words(input_scales_[n], own.scales);
      if constexpr (has_sums) load_words(input_sums_[n], own.sums);
#pragma unroll
      for (int b = 0; b < blocks; b += 4) input_scales_[n][b] = arrived(input_scales_[n][b]);
#pragma unroll
      for (int i = 0; i < sum_count && has_sums; i += 4) input_sums_[n][i] = arrived(input_sums_[n][i]);
    }
    if constexpr (Trait::has_split_scales && owned == 1) {
#pragma unroll
      for (uint2& input : inputs_) input = only_half(input, lane_ / 4 % 2);
    }
  }

  template <class Put>
  STRATA_DEVICE void multiply(const stored_group& from, Put put) const {
    float sums[2][owned] = {};
#pragma unroll
    for (int b = 0; b < blocks; ++b) {
      if (b > 0 && 2 * b == blocks && from.weights <= group_weights / 2) break;
      block_sums<Trait> totals[2][owned];
      add_block(from, b, totals);
#pragma unroll
      for (int i = 0; i < 2 * owned; ++i) {
        const int row = i / owned, n = i % owned;
        const auto& stored = block_of<Trait>(from, row, b);
        const float sum = totals[row][n].added_to(sums[row][n], Trait::scale(stored),
                                                  Trait::min_scale(stored), input_scales_[n][b]);
        if (b == 0 || b * Trait::weights < from.weights) sums[row][n] = sum;
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * owned; ++i) put(i / owned * 8, i % owned, sums[i / owned][i % owned]);
  }

 private:
  using octets = octets_of<Trait>;
  /// The number of inputs for which a lane receives results.
  static constexpr int owned = Batch / 4;
  static constexpr int block_pieces = Trait::weights / piece_weights, blocks = group_pieces / block_pieces;

  static constexpr bool has_sums = Trait::has_minimums || octets::bias != 0;
  static constexpr int sum_count = Trait::has_sub_scales ? group_pieces : blocks;

  /// Waits here for a loaded word, by using it: `threadIdx.y` is zero, but the compiler cannot know. A wait
  /// at the word's real use would also wait for the next stage's weights, whose loads start in between.
  template <class Word>
  STRATA_DEVICE static Word arrived(Word word) {
    return bits_as<Word>(bits_as<std::uint32_t>(word) ^ threadIdx.y);
  }

  STRATA_DEVICE int own_input(int n) const { return lane_ % 4 * owned + n; }

  /// Zeroes the codes of an octet that do not belong to the given half of the piece.
  STRATA_DEVICE uint2 only_half(uint2 octet, int half) const {
    if constexpr (octets::order == code_order::halves)
      return {half == 0 ? octet.x : 0, half == 0 ? 0 : octet.y};
    return lane_ % 4 / 2 == half ? octet : uint2{};
  }

  /// Adds one piece's integer dot products to first[2 * row + input]. If the piece's halves have separate
  /// scales, `first` gets only the first half's, and `second` gets the other's.
  STRATA_DEVICE void multiply_piece(const stored_group& from, int b, int index, int (&first)[4],
                                    int (&second)[4]) const {
    const int t = lane_ % 4;
    const uint2 upper = octets::octet(block_of<Trait>(from, 0, b), index, t, from.codebook);
    const uint2 lower = octets::octet(block_of<Trait>(from, 1, b), index, t, from.codebook);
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

  STRATA_DEVICE void add_block(const stored_group& from, int b, block_sums<Trait> (&totals)[2][owned]) const {
    if constexpr (Trait::has_sub_scales) {
#pragma unroll
      for (int index = 0; index < block_pieces; ++index) {
        int first[4] = {}, second[4] = {};
        multiply_piece(from, b, index, first, second);
#pragma unroll
        for (int i = 0; i < 2 * owned; ++i) {
          const int row = i / owned, n = i % owned;
          totals[row][n].add_piece(scales_of<Trait>(block_of<Trait>(from, row, b), index, from.codebook),
                                   first[2 * row + n], second[2 * row + n], input_sums_[n][index]);
          if constexpr (octets::packs_minimums) {
            if (index % 4 == 0)
              totals[row][n].add_minimums(octets::four_minimums(block_of<Trait>(from, row, b), index / 4),
                                          input_sums_[n] + index);
          }
        }
      }
    } else {
      int sums[4] = {}, unused[4];
#pragma unroll
      for (int index = 0; index < block_pieces; ++index) multiply_piece(from, b, index, sums, unused);
#pragma unroll
      for (int i = 0; i < 2 * owned; ++i)
        totals[i / owned][i % owned].set(sums[i / owned * 2 + i % owned], input_sums_[i % owned][b]);
    }
  }

  int lane_;
  uint2 inputs_[group_pieces];
  std::int32_t input_sums_[owned][sum_count] = {};
  float input_scales_[owned][blocks];
};

}  // namespace strata::detail::gpu::decode

#endif
