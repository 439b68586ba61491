#pragma once

// Decoders for the formats with blocks of 32 or 64 weights, such as Q4_0 and Q8_0. Their block layouts are
// described in quant/formats.

#include "cpu/kernels/simd/tile.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// Returns the 4-bit codes of weights 4i to 4i + 3, one to a byte. Of the 32 weights, the first 16 are in the
/// low nibbles and the last 16 in the high nibbles.
STRATA_INLINE words nibbles(const words* codes, int i) { return byte_fields(codes[i % 4], i / 4 * 4, 4); }

STRATA_INLINE words fifth_bits(words high, int i) {
  const words spread = spread_byte(high, i / 2);
  return (i % 2 == 0 ? spread << 1 : spread >> 3) & 0x10 * each_byte;
}

/// Q2_0 packs four consecutive weights into a byte, so one shift and mask yields every fourth weight out of
/// 16. The codes are left in that order, and `prepare_block` permutes the activations to match.
template <>
struct decoder<formats::q2_0> : decoder_of<formats::q2_0, 1, 3> {
  STRATA_INLINE static void run(tile<formats::q2_0> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    sums.add_block([&](int i) STRATA_INLINE_LAMBDA { return byte_fields(codes[i / 4], i % 4 * 2, 2); },
                   STRATA_READ_HALF(from, scale));
  }
};

template <>
struct decoder<formats::q4_0> : decoder_of<formats::q4_0, 8, 15> {
  STRATA_INLINE static void run(tile<formats::q4_0> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    sums.add_block([&](int i) STRATA_INLINE_LAMBDA { return nibbles(codes.word, i); },
                   STRATA_READ_HALF(from, scale));
  }
};

template <>
struct decoder<formats::q4_1> : decoder_of<formats::q4_1, 0, 15> {
  STRATA_INLINE static void run(tile<formats::q4_1> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    sums.add_block([&](int i) STRATA_INLINE_LAMBDA { return nibbles(codes.word, i); },
                   STRATA_READ_HALF(from, scale), -STRATA_READ_HALF(from, offset));
  }
};

template <>
struct decoder<formats::q5_0> : decoder_of<formats::q5_0, 16, 31> {
  STRATA_INLINE static void run(tile<formats::q5_0> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto head = from.read<0, 2>();
    const words high = head[0] >> 16 | head[1] << 16;
    sums.add_block([&](int i) STRATA_INLINE_LAMBDA { return nibbles(codes.word, i) | fifth_bits(high, i); },
                   from_halves(head[0]));
  }
};

template <>
struct decoder<formats::q5_1> : decoder_of<formats::q5_1, 0, 31> {
  STRATA_INLINE static void run(tile<formats::q5_1> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto head = from.read<0, 2>();
    sums.add_block([&](int i)
                       STRATA_INLINE_LAMBDA { return nibbles(codes.word, i) | fifth_bits(head[1], i); },
                   from_halves(head[0]), -from_halves(head[0] >> 16));
  }
};

template <>
struct decoder<formats::q8_0> : decoder_of<formats::q8_0, 128, 255> {
  STRATA_INLINE static void run(tile<formats::q8_0> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    sums.add_block([&](int i) STRATA_INLINE_LAMBDA { return codes[i] ^ 0x80 * each_byte; },
                   STRATA_READ_HALF(from, scale));
  }
};

template <>
struct decoder<formats::iq4_nl> : decoder_of<formats::iq4_nl, 127, 240> {
  static constexpr formats::level_table levels = biased(formats::iq4_levels(), bias);

  STRATA_INLINE static void run(tile<formats::iq4_nl> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    sums.add_block([&](int i) STRATA_INLINE_LAMBDA { return look_up(levels, nibbles(codes.word, i)); },
                   STRATA_READ_HALF(from, scale));
  }
};

template <>
struct decoder<formats::mxfp4> : decoder_of<formats::mxfp4, 12, 24> {
  static constexpr formats::level_table levels = biased(formats::fp4_levels(), bias);

  STRATA_INLINE static void run(tile<formats::mxfp4> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const ints exponent = ints(from.read<0, 1>()[0] & 0xFF);
    // The bits of 2^(exponent - 128). The first term is the greater one only where that is subnormal.
    const ints scale = greater((exponent + 1) << 21, (exponent - 1) << 23);
    sums.add_block([&](int i) STRATA_INLINE_LAMBDA { return look_up(levels, nibbles(codes.word, i)); },
                   floats(scale));
  }
};

template <>
struct decoder<formats::nvfp4> : decoder_of<formats::nvfp4, 12, 24> {
  STRATA_INLINE static void run(tile<formats::nvfp4> from, auto& sums) {
    const auto scales = STRATA_READ(from, scales);
    const auto codes = STRATA_READ(from, codes);
    STRATA_UNROLL
    for (unsigned span = 0; span < 4; ++span) {
      // E4M3's exponent and mantissa fit into a float's. A code below 8 is subnormal, and is its own value.
      const ints stored = ints(scales.part(span, 8)), bits = stored & 0x7F;
      const ints scale = bits < 8 ? ints(to_floats(bits)) : (bits << 20) + ((127 + 2) << 23);
      const auto code = [&](int i) STRATA_INLINE_LAMBDA {
        return look_up(decoder<formats::mxfp4>::levels, byte_fields(codes[2 * span + i % 2], i / 2 * 4, 4));
      };
      sums.add_span(code, floats(scale & (stored != 0x7F)));
    }
    sums.end_block(splat(formats::nvfp4::scale({})));
  }
};

}  // namespace strata::detail::cpu::STRATA_SIMD
