#pragma once

// The int8 dot product at the heart of the quantised matmul: with VNNI, or else with `maddubs`.

#include "cpu/kernels/simd/vector.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// Exact integer dot products, one in each 32-bit lane, of `Count` words (four bytes each) of weight codes
/// with as many words of activations. Codes are unsigned and at most `Largest`; activations are within +-127.
///
/// `add(sums, codes, activations)` adds the dot product of codes(word) and activations(i, word), over all
/// words, to each sums[i]. The codes must have been converted by `operand_of`. `add` is fastest on `batch`
/// inputs at a time.
template <int Largest, int Count>
struct byte_dot;

/// An optimisation barrier that makes the compiler compute `sum` in a register at this point. Without it, the
/// compiler either chains all the steps of one sum together, or defers them all and spills their operands.
STRATA_INLINE native pin_in_register(native sum) {
  asm volatile("" : "+v"(sum));
  return sum;
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

template <int Largest, int Count>
struct byte_dot {
  static constexpr int batch = 4;
  using operand = words;
  STRATA_INLINE static operand operand_of(words codes) { return codes; }

  template <int Inputs>
  STRATA_INLINE static void add(ints (&sums)[Inputs], auto codes, auto activations) {
    constexpr int chains = Inputs <= 2 && Count > 8 ? 2 : 1;
    native parts[Inputs][2];
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i) {
      parts[i][0] = native(sums[i]);
      parts[i][1] = native{};
    }
    STRATA_UNROLL
    for (int word = 0; word < Count; ++word) {
      const operand code = codes(word);
      STRATA_UNROLL
      for (int i = 0; i < Inputs; ++i) {
        native& part = parts[i][word % chains];
        part = pin_in_register(STRATA_WIDE(dpbusd_epi32)(part, native(code), native(activations(i, word))));
      }
    }
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i) sums[i] = ints(parts[i][0]) + ints(parts[i][1]);
  }
};

#else

/// Multiplies bytes, adds adjacent pairs of the products, and accumulates them in 16-bit `sums`. If `starts`,
/// it overwrites `sums` instead.
STRATA_INLINE void add_pairs(native& sums, bool starts, words codes, ints activations) {
  const native pairs = STRATA_WIDE(maddubs_epi16)(native(codes), native(activations));
  sums = starts ? pairs : pin_in_register(STRATA_WIDE(add_epi16)(sums, pairs));
}

STRATA_INLINE ints widen_pairs(native sums, short factor) {
  return ints(STRATA_WIDE(madd_epi16)(sums, STRATA_WIDE(set1_epi16)(factor)));
}

/// Without VNNI: accumulates in 16 bits for as many words as cannot overflow, and then widens to 32 bits.
template <int Largest, int Count>
  requires(Largest <= 128)
struct byte_dot<Largest, Count> {
  static constexpr int batch = Count < registers ? 1 : 4;
  using operand = words;
  STRATA_INLINE static operand operand_of(words codes) { return codes; }

  template <int Inputs>
  STRATA_INLINE static void add(ints (&sums)[Inputs], auto codes, auto activations) {
    constexpr int run = 32767 / (2 * 127 * Largest);
    native pairs[Inputs];
    STRATA_UNROLL
    for (int word = 0; word < Count; ++word) {
      const operand code = codes(word);
      STRATA_UNROLL
      for (int i = 0; i < Inputs; ++i) {
        add_pairs(pairs[i], word % run == 0, code, activations(i, word));
        if ((word + 1) % run == 0 || word + 1 == Count) sums[i] += widen_pairs(pairs[i], 1);
      }
    }
  }
};

/// Without VNNI, for codes above 128: even one pair of products could overflow 16 bits, so the low and high
/// nibbles are multiplied separately.
template <int Largest, int Count>
  requires(Largest > 128 && Count <= 8)
struct byte_dot<Largest, Count> {
  static constexpr int batch = 2 * Count < registers ? 1 : 4;
  struct operand {
    words low, high;
  };
  STRATA_INLINE static operand operand_of(words codes) {
    return {codes & 0x0F0F0F0F, codes >> 4 & 0x0F0F0F0F};
  }

  template <int Inputs>
  STRATA_INLINE static void add(ints (&sums)[Inputs], auto codes, auto activations) {
    native low[Inputs], high[Inputs];
    STRATA_UNROLL
    for (int word = 0; word < Count; ++word) {
      const operand code = codes(word);
      STRATA_UNROLL
      for (int i = 0; i < Inputs; ++i) {
        const ints values = activations(i, word);
        add_pairs(low[i], word == 0, code.low, values);
        add_pairs(high[i], word == 0, code.high, values);
      }
    }
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i) sums[i] += widen_pairs(low[i], 1) + widen_pairs(high[i], 16);
  }
};

#endif

}  // namespace strata::detail::cpu::STRATA_SIMD
