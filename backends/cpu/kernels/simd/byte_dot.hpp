#pragma once

// The int8 dot product at the heart of the quantised matmul: with VNNI, or else with `maddubs`.

#include "cpu/kernels/simd/vector.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// Exact integer dot products, one in each 32-bit lane, of `Count` words (four bytes each) of weight codes
/// with as many words of activations. Codes are unsigned and at most `Largest`; activations are within +-127.
///
/// `add(sums, codes, activations)` adds the dot product of codes(tile, word) and activations(input, word),
/// over all words, to each sums[input][tile].
template <int Largest, int Count>
struct byte_dot;

/// An optimisation barrier that makes the compiler compute `sum` in a register at this point. Without it, the
/// compiler either chains all the steps of one sum together, or defers them all and spills their operands.
template <class Vector>
STRATA_INLINE Vector pin_in_register(Vector sum) {
  asm volatile("" : "+v"(sum));
  return sum;
}

/// Calls use(input, tile, word, its codes, its activations) for every combination, and loads each only once.
template <int Inputs, int Tiles, int Count>
STRATA_INLINE void for_each_word(auto codes, auto activations, auto use) {
  STRATA_UNROLL
  for (int word = 0; word < Count; ++word) {
    words operands[Tiles];
    STRATA_UNROLL
    for (int tile = 0; tile < Tiles; ++tile) operands[tile] = pin_in_register(codes(tile, word));
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i) {
      const ints values = activations(i, word);
      STRATA_UNROLL
      for (int tile = 0; tile < Tiles; ++tile) use(i, tile, word, operands[tile], values);
    }
  }
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

template <int Largest, int Count>
struct byte_dot {
  template <int Inputs, int Tiles>
  STRATA_INLINE static void add(ints (&sums)[Inputs][Tiles], auto codes, auto activations) {
    // A few long sums would wait for the instruction's latency, so their odd words are summed apart.
    constexpr bool splits = Inputs * Tiles <= 4 && Count > 8;
    ints odd[Inputs][Tiles]{};
    for_each_word<Inputs, Tiles, Count>(
        codes, activations, [&](int i, int tile, int word, words code, ints values) STRATA_INLINE_LAMBDA {
          ints& sum = splits && word % 2 == 1 ? odd[i][tile] : sums[i][tile];
          sum = pin_in_register(ints(STRATA_WIDE(dpbusd_epi32)(native(sum), native(code), native(values))));
          if (splits && word + 1 == Count) sums[i][tile] += odd[i][tile];
        });
  }
};

#else

using shorts [[gnu::vector_size(sizeof(native))]] = std::int16_t;

/// Multiplies bytes, adds adjacent pairs of the products, and accumulates them in 16-bit `sums`. If `starts`,
/// it overwrites `sums` instead.
STRATA_INLINE void add_pairs(shorts& sums, bool starts, words codes, ints activations) {
  const auto pairs = shorts(STRATA_WIDE(maddubs_epi16)(native(codes), native(activations)));
  sums = pin_in_register(starts ? pairs : sums + pairs);
}

STRATA_INLINE ints widen_pairs(shorts sums, short factor) {
  return ints(STRATA_WIDE(madd_epi16)(native(sums), STRATA_WIDE(set1_epi16)(factor)));
}

/// Without VNNI: accumulates in 16 bits for as many words as cannot overflow, and then widens to 32 bits.
template <int Largest, int Count>
  requires(Largest <= 128)
struct byte_dot<Largest, Count> {
  template <int Inputs, int Tiles>
  STRATA_INLINE static void add(ints (&sums)[Inputs][Tiles], auto codes, auto activations) {
    constexpr int run = 32767 / (2 * 127 * Largest);
    shorts pairs[Inputs][Tiles];
    for_each_word<Inputs, Tiles, Count>(
        codes, activations, [&](int i, int tile, int word, words code, ints values) STRATA_INLINE_LAMBDA {
          add_pairs(pairs[i][tile], word % run == 0, code, values);
          if ((word + 1) % run == 0 || word + 1 == Count)
            sums[i][tile] = pin_in_register(sums[i][tile] + widen_pairs(pairs[i][tile], 1));
        });
  }
};

/// Without VNNI, for codes above 128: even one pair of products could overflow 16 bits, so the low and high
/// nibbles are multiplied separately.
template <int Largest, int Count>
  requires(Largest > 128 && Count <= 8)
struct byte_dot<Largest, Count> {
  /// It takes the tiles in turn, since each needs twice the registers.
  template <int Inputs, int Tiles>
  STRATA_INLINE static void add(ints (&sums)[Inputs][Tiles], auto codes, auto activations) {
    STRATA_UNROLL
    for (int tile = 0; tile < Tiles; ++tile) {
      if (tile > 0)
        asm volatile("" ::: "memory");  // Or the compiler would spill the activations, to reuse them.
      shorts low[Inputs], high[Inputs];
      for_each_word<Inputs, 1, Count>(
          [&](int, int word) STRATA_INLINE_LAMBDA { return codes(tile, word); }, activations,
          [&](int i, int, int word, words code, ints values) STRATA_INLINE_LAMBDA {
            add_pairs(low[i], word == 0, code & 0x0F0F0F0F, values);
            add_pairs(high[i], word == 0, code >> 4 & 0x0F0F0F0F, values);
          });
      STRATA_UNROLL
      for (int i = 0; i < Inputs; ++i) sums[i][tile] += widen_pairs(low[i], 1) + widen_pairs(high[i], 16);
    }
  }
};

#endif

}  // namespace strata::detail::cpu::STRATA_SIMD
