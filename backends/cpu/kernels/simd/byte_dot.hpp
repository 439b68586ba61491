#pragma once

#include "cpu/kernels/simd/vector.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// An exact sum, in each lane, of `Count` words of unsigned codes up to `Largest` times as many words of
/// activations within +-127. A code that several inputs use is made an `operand` once.
template <int Largest, int Count>
struct byte_dot;

#ifdef __AVX512VNNI__

template <int Largest, int Count>
struct byte_dot {
  using operand = words;
  STRATA_INLINE static operand operand_of(words codes) { return codes; }

  STRATA_INLINE static ints add(ints sum, auto codes, auto activations) {
    STRATA_UNROLL
    for (int i = 0; i < Count; ++i)
      sum = ints(STRATA_WIDE(dpbusd_epi32)(native(sum), native(codes(i)), native(activations(i))));
    return sum;
  }
};

#else

/// Adds the products of pairs of bytes to 16-bit sums.
STRATA_INLINE native add_pairs(native sums, words codes, ints activations) {
  sums = STRATA_WIDE(add_epi16)(sums, STRATA_WIDE(maddubs_epi16)(native(codes), native(activations)));
  asm("" : "+v"(sums));  // Or the compiler puts off all the additions, and spills their operands.
  return sums;
}

STRATA_INLINE ints widen_pairs(native sums, short factor) {
  return ints(STRATA_WIDE(madd_epi16)(sums, STRATA_WIDE(set1_epi16)(factor)));
}

/// Sums stay in 16 bits for as long as they cannot overflow.
template <int Largest, int Count>
  requires(Largest <= 128)
struct byte_dot<Largest, Count> {
  using operand = words;
  STRATA_INLINE static operand operand_of(words codes) { return codes; }

  STRATA_INLINE static ints add(ints sum, auto codes, auto activations) {
    constexpr int run = lesser(Count, 32767 / (2 * 127 * Largest));
    STRATA_UNROLL
    for (int first = 0; first < Count; first += run) {
      native pairs = STRATA_WIDE(maddubs_epi16)(native(codes(first)), native(activations(first)));
      STRATA_UNROLL
      for (int i = 1; i < run; ++i)
        if (first + i < Count) pairs = add_pairs(pairs, codes(first + i), activations(first + i));
      sum += widen_pairs(pairs, 1);
    }
    return sum;
  }
};

/// Even one pair of such products could overflow, so the nibbles are multiplied apart.
template <int Largest, int Count>
  requires(Largest > 128 && Count <= 8)
struct byte_dot<Largest, Count> {
  struct operand {
    words low, high;
  };
  STRATA_INLINE static operand operand_of(words codes) {
    return {codes & 0x0F0F0F0F, codes >> 4 & 0x0F0F0F0F};
  }

  STRATA_INLINE static ints add(ints sum, auto codes, auto activations) {
    native low = STRATA_WIDE(maddubs_epi16)(native(codes(0).low), native(activations(0)));
    native high = STRATA_WIDE(maddubs_epi16)(native(codes(0).high), native(activations(0)));
    STRATA_UNROLL
    for (int i = 1; i < Count; ++i) {
      const operand code = codes(i);
      const ints values = activations(i);
      low = add_pairs(low, code.low, values);
      high = add_pairs(high, code.high, values);
    }
    return sum + widen_pairs(low, 1) + widen_pairs(high, 16);
  }
};

#endif

}  // namespace strata::detail::cpu::STRATA_SIMD
