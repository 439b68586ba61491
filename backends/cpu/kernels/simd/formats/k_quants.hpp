#pragma once

// Decoders for the K-quants and IQ4_XS. Their layouts are described in quant/formats.

#include "cpu/kernels/simd/formats/small_blocks.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// Returns the 2-bit codes of weights 4i to 4i + 3 of the `span`-th 16 weights, one to a byte. In this layout
/// each run of 32 bytes holds four pieces of 32 weights, at two bits of each byte per piece.
STRATA_INLINE words bit_pairs(const field<16>& bits, unsigned span, int i) {
  return byte_fields(bits[span / 8 * 8 + span % 2 * 4 + i], span / 2 % 4 * 2, 2);
}

template <>
struct decoder<formats::q2_k> : decoder_of<formats::q2_k, 0, 3> {
  STRATA_INLINE static void run(tile<formats::q2_k> from, auto& sums) {
    const auto scales = STRATA_READ(from, scales);
    const auto codes = STRATA_READ(from, codes);
    for (unsigned span = 0; span < 16; ++span) {
      const words both = scales.part(span, 8);
      sums.add_span([&](int i) STRATA_INLINE_LAMBDA { return bit_pairs(codes, span, i); }, ints(both & 0xF),
                    ints(both >> 4));
    }
    sums.end_block(STRATA_READ_HALF(from, scale), STRATA_READ_HALF(from, min_scale));
  }
};

template <>
struct decoder<formats::q3_k> : decoder_of<formats::q3_k, 4, 7> {
  STRATA_INLINE static void run(tile<formats::q3_k> from, auto& sums) {
    const auto high = STRATA_READ(from, high);
    const auto codes = STRATA_READ(from, codes);
    const auto packed = from.read<offsetof(block, scales_low), 3>();
    field<4> scales;
    STRATA_UNROLL
    for (int i = 0; i < 4; ++i)
      scales.word[i] = byte_fields(packed[i % 2], i / 2 * 4, 4) | byte_fields(packed[2], 2 * i, 2) << 4;
    for (unsigned span = 0; span < 16; ++span) {
      const auto code = [&](int i) STRATA_INLINE_LAMBDA {
        return bit_pairs(codes, span, i) | byte_fields(high[span % 2 * 4 + i], span / 2, 1) << 2;
      };
      sums.add_span(code, ints(scales.part(span, 8)) - 32);
    }
    sums.end_block(STRATA_READ_HALF(from, scale));
  }
};

/// Decodes a block of Q4_K or Q5_K. `extra(span, i)` returns the bits to OR into the 4-bit codes of weights
/// 4i to 4i + 3 of the `span`-th 32 weights: Q5_K's fifth bit, or zero for Q4_K.
STRATA_INLINE void add_scaled_nibbles(const field<4>& head, const field<32>& codes, auto extra, auto& sums) {
  const auto six_bit = [&](int kind) STRATA_INLINE_LAMBDA {
    return field<2>{{byte_fields(head[1 + kind], 0, 6),
                     byte_fields(head[3], 4 * kind, 4) | byte_fields(head[1 + kind], 6, 2) << 4}};
  };
  const field<2> scales = six_bit(0), minimums = six_bit(1);
  for (unsigned pair = 0; pair < 4; ++pair) {
    STRATA_UNROLL
    for (unsigned odd = 0; odd < 2; ++odd) {
      const unsigned span = 2 * pair + odd;
      const auto code = [&](int i) STRATA_INLINE_LAMBDA {
        return byte_fields(codes[8 * pair + i], 4 * odd, 4) | extra(span, i);
      };
      sums.add_span(code, ints(scales.part(span, 8)), ints(minimums.part(span, 8)));
    }
  }
  sums.end_block(from_halves(head[0]), from_halves(head[0] >> 16));
}

template <>
struct decoder<formats::q4_k> : decoder_of<formats::q4_k, 0, 15> {
  STRATA_INLINE static void run(tile<formats::q4_k> from, auto& sums) {
    add_scaled_nibbles(
        from.read<0, 4>(), STRATA_READ(from, codes),
        [](unsigned, int) STRATA_INLINE_LAMBDA { return words{}; }, sums);
  }
};

template <>
struct decoder<formats::q5_k> : decoder_of<formats::q5_k, 0, 31> {
  STRATA_INLINE static void run(tile<formats::q5_k> from, auto& sums) {
    const auto high = STRATA_READ(from, high);
    const auto fifth = [&](unsigned span, int i)
                           STRATA_INLINE_LAMBDA { return byte_fields(high[i], span, 1) << 4; };
    add_scaled_nibbles(from.read<0, 4>(), STRATA_READ(from, codes), fifth, sums);
  }
};

template <>
struct decoder<formats::q6_k> : decoder_of<formats::q6_k, 32, 63> {
  STRATA_INLINE static void run(tile<formats::q6_k> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto high = STRATA_READ(from, high);
    const auto scales = STRATA_READ(from, scales);
    for (unsigned span = 0; span < 16; ++span) {
      const auto code = [&](int i) STRATA_INLINE_LAMBDA {
        return byte_fields(codes[span / 8 * 16 + span % 4 * 4 + i], span / 4 % 2 * 4, 4) |
               bit_pairs(high, span, i) << 4;
      };
      sums.add_span(code, ints(scales.part(span, 8) ^ 0x80) - 0x80);
    }
    sums.end_block(STRATA_READ_HALF(from, scale));
  }
};

template <>
struct decoder<formats::iq4_xs> : decoder_of<formats::iq4_xs, 127, 240> {
  static constexpr formats::level_table levels = biased(formats::iq4_levels(), bias);

  STRATA_INLINE static void run(tile<formats::iq4_xs> from, auto& sums) {
    const auto head = from.read<0, 2>();
    const auto codes = STRATA_READ(from, codes);
    for (int span = 0; span < 8; ++span) {
      const words scale = bit_field(head[1], 4 * span, 4) | bit_field(head[0], 16 + 2 * span, 2) << 4;
      sums.add_span([&](int i)
                        STRATA_INLINE_LAMBDA { return look_up(levels, nibbles(codes.word + 4 * span, i)); },
                    ints(scale) - 32);
    }
    sums.end_block(from_halves(head[0]));
  }
};

}  // namespace strata::detail::cpu::STRATA_SIMD
