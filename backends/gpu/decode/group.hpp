#pragma once

// What the two versions of the quantised GEMV's inner step share. In that step a warp multiplies one group
// (256 columns) of 16 weight rows by a batch of inputs. group_mma.hpp and group_dot4.hpp each define it, with
// the same bits, as a class `group_gemv<Trait, Batch>` that has:
//
//   group_gemv(lane, room, inputs)  `room` is shared memory for the warp's inputs, if it needs any
//   first_row(), first_input()      this lane's first weight row and input; its other row is eight later
//   load(groups, index)             takes lane n's groups[index] as the n-th input, for any number of tiles
//   multiply(weights, put)          calls put(row, input, sum) with each `g` of quant/arithmetic.hpp,
//                                   counting from the lane's first row and input

#include "gpu/decode/grid_octets.hpp"

namespace strata::detail::gpu::decode {

template <class Trait>
constexpr scheme scheme_of() {
  return {Trait::weights, octets_of<Trait>::order, Trait::has_minimums ? 1 : -octets_of<Trait>::bias,
          Trait::has_minimums && Trait::has_split_scales, octets_of<Trait>::packs_minimums};
}

/// Where one lane finds its weights in shared memory.
struct stored_group {
  const std::byte* rows[2];  ///< The start of the group in each of the lane's rows.
  const void* codebook;
  int weights;  ///< Weights from the group's start to the row's end. Under 256, the group is short.
};

template <class Trait>
STRATA_DEVICE const typename Trait::block& block_of(const stored_group& from, int row, int b) {
  return reinterpret_cast<const typename Trait::block*>(from.rows[row])[b];
}

/// Loads `Count` words with as few loads as possible. `from` must be aligned to their size, or to 16 bytes.
template <class Word, int Count>
STRATA_DEVICE void load_words(Word (&to)[Count], const Word* from) {
  static_assert(sizeof(Word) == 4);
  using unit = std::conditional_t<Count == 1, Word, std::conditional_t<Count == 2, uint2, uint4>>;
  constexpr int each = sizeof(unit) / 4;
#pragma unroll
  for (int i = 0; i < Count / each; ++i) {
    const unit words = reinterpret_cast<const unit*>(from)[i];
    memcpy(to + each * i, &words, sizeof words);
  }
}

/// Unpacks a piece for its sub-scales and minimums alone. The compiler drops the work for the unused codes.
template <class Trait>
STRATA_DEVICE piece scales_of(const typename Trait::block& from, int index, const void* codebook) {
  piece result =
      unpack_with<Trait>(from, index, static_cast<const typename Trait::codebook_entry*>(codebook));
  if constexpr (requires { octets_of<Trait>::sub_scale(from, 0, 0); }) {
    for (int half = 0; half < 2; ++half) result.scales[half] = octets_of<Trait>::sub_scale(from, index, half);
  }
  return result;
}

/// A piece's part of M in quant/arithmetic.hpp, where each half has a minimum, given its entry of
/// `activation_group::sums`.
STRATA_DEVICE int minimums_of(const piece& factors, std::int32_t sums) {
  return factors.minimums[0] * static_cast<std::int16_t>(sums) +
         factors.minimums[1] * ((sums + 0x8000) >> 16);
}

/// A block's I and M of quant/arithmetic.hpp, for one row and one input.
template <class Trait>
struct block_sums {
  typename Trait::block_sum total = 0;
  int minimums = 0;

  /// Adds a piece of a format with sub-scales. `first` and `second` are the dot products of its halves, or
  /// `first` is that of the whole piece if they share a scale.
  STRATA_DEVICE void add_piece(const piece& factors, int first, int second, std::int32_t input_sums) {
    using sum = typename Trait::block_sum;
    total += static_cast<sum>(factors.scales[0]) * first;
    if constexpr (Trait::has_split_scales) total += static_cast<sum>(factors.scales[1]) * second;
    static_assert(!Trait::has_minimums || Trait::has_split_scales || octets_of<Trait>::packs_minimums);
    if constexpr (Trait::has_minimums && Trait::has_split_scales)
      minimums += minimums_of(factors, input_sums);
  }

  /// For a format that `packs_minimums`: adds M for four pieces, given the two words of their sums' digits.
  STRATA_DEVICE void add_minimums(std::uint32_t four, const std::int32_t* digits) {
    minimums = dot4(four, digits[0], minimums + digit_base * dot4(four, digits[1], 0));
  }

  /// Takes the whole block of a format without sub-scales.
  STRATA_DEVICE void set(int dot_product, std::int32_t input_sums) {
    total = dot_product + (octets_of<Trait>::bias != 0 ? input_sums : 0);
    minimums = input_sums;
  }

  /// Returns the group's sum after this block, given the sum before it.
  STRATA_DEVICE float added_to(float sum, float scale, float min_scale, float input_scale) const {
    auto exact = total;
    if constexpr (octets_of<Trait>::surplus_bits > 0) exact >>= octets_of<Trait>::surplus_bits;
    sum = fmaf(static_cast<float>(exact), scale * input_scale, sum);
    return Trait::has_minimums ? fmaf(-static_cast<float>(minimums), min_scale * input_scale, sum) : sum;
  }
};

}  // namespace strata::detail::gpu::decode
