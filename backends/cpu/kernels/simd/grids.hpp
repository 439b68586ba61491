#pragma once

// Decoders for the formats with a codebook. Their layouts are described in quant/formats.
//
// Eight weights, an octet, travel as one word of nibbles: weight j in nibble j / 4 of byte j % 4. A nibble's
// low bits rank the magnitude and its top bit is the sign, so one byte shuffle turns it into a code.

#include "cpu/kernels/simd/tile.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// A codebook as octets, and what their nibbles stand for.
template <int Size>
struct ranked_codebook {
  alignas(64) std::uint32_t octets[Size];
  formats::level_table levels;
};

/// A magnitude's rank is its bits from `shift` up, which tell apart all that the codebook uses.
template <class Entry, int Size>
constexpr ranked_codebook<Size> ranked(const Entry (&entries)[Size], int shift, int bias) {
  ranked_codebook<Size> result{};
  for (int index = 0; index < Size; ++index) {
    for (unsigned j = 0; j < sizeof(Entry); ++j) {
      const std::uint32_t magnitude = entries[index] >> 8 * j & 0xFF, rank = magnitude >> shift;
      result.octets[index] |= rank << (j % 4 * 8 + j / 4 * 4);
      result.levels.words[rank / 4] |= (bias + magnitude) << rank % 4 * 8;
      result.levels.words[rank / 4 + 2] |= (bias - magnitude) << rank % 4 * 8;
    }
  }
  return result;
}

/// Gives each of four bytes of seven signs the eighth, which makes the number of negative ones even.
STRATA_INLINE words with_parity(words signs) {
  constexpr formats::level_table odd{{0x00808000, 0x80000080, 0x80000080, 0x00808000}};
  return signs | look_up(odd, byte_fields(signs ^ signs >> 4, 0, 4));
}

/// Four runs of seven signs, as four bytes of eight.
STRATA_INLINE words widen_signs(words packed) {
  const words halves = (packed & 0x3FFF) | (packed << 2 & 0x3FFF0000);
  return with_parity((halves & 0x007F007F) | (halves << 1 & 0x7F007F00));
}

/// Adds a piece, given a function from i to its i-th octet, and its halves' stored scales.
template <class Format>
STRATA_INLINE void add_octets(const formats::level_table& levels, auto octet, words first_scale,
                              words second_scale, auto& sums) {
  words octets[4];
  STRATA_UNROLL
  for (int i = 0; i < 4; ++i) octets[i] = octet(i);
  STRATA_UNROLL
  for (int first = 0; first < 4; first += span_of<Format> / 8) {
    const auto code = [&](int i) STRATA_INLINE_LAMBDA {
      return look_up(levels, byte_fields(octets[first + i / 2], i % 2 * 4, 4));
    };
    sums.add_span(code, ints(first == 0 ? first_scale : second_scale) * 2 + 1);
  }
}

template <>
struct decoder<formats::iq2_xxs> : decoder_of<formats::iq2_xxs, 43, 86> {
  static constexpr auto grid = ranked(codebooks::iq2_xxs_on_host, 4, bias);

  STRATA_INLINE static void run(tile<formats::iq2_xxs> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    for (int piece = 0; piece < 8; ++piece) {
      const words entries = codes[2 * piece], signs = widen_signs(codes[2 * piece + 1]);
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA {
        return gather(grid.octets, bit_field(entries, 8 * i, 8)) | spread_byte(signs, i);
      };
      add_octets<formats::iq2_xxs>(grid.levels, octet, codes[2 * piece + 1] >> 28, words{}, sums);
    }
    sums.end_block(STRATA_READ_HALF(from, scale) * formats::iq2_xxs::step);
  }
};

template <>
struct decoder<formats::iq2_xs> : decoder_of<formats::iq2_xs, 43, 86> {
  static constexpr auto grid = ranked(codebooks::iq2_xs_on_host, 4, bias);

  STRATA_INLINE static void run(tile<formats::iq2_xs> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto scales = STRATA_READ(from, scales);
    for (int piece = 0; piece < 8; ++piece) {
      const words* pairs = codes.word + 2 * piece;
      const words signs = with_parity((pairs[0] >> 9 & 0x007F007F) | (pairs[1] >> 1 & 0x7F007F00));
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA {
        return gather(grid.octets, bit_field(pairs[i / 2], i % 2 * 16, 9)) |
               spread_byte(signs, i % 2 * 2 + i / 2);
      };
      const words both = scales.part(piece, 8);
      add_octets<formats::iq2_xs>(grid.levels, octet, both & 0xF, both >> 4, sums);
    }
    sums.end_block(STRATA_READ_HALF(from, scale) * formats::iq2_xs::step);
  }
};

template <>
struct decoder<formats::iq2_s> : decoder_of<formats::iq2_s, 43, 86> {
  static constexpr auto grid = ranked(codebooks::iq2_s_on_host, 4, bias);

  STRATA_INLINE static void run(tile<formats::iq2_s> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto signs = STRATA_READ(from, signs);
    const auto high_then_scales = from.read<offsetof(block, high), 4>();
    for (int piece = 0; piece < 8; ++piece) {
      const words high = high_then_scales.part(piece, 8), both = high_then_scales.part(8 + piece, 8);
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA {
        const words entry = bit_field(codes[piece], 8 * i, 8) | (high << (8 - 2 * i) & 0x300);
        return gather(grid.octets, entry) | spread_byte(signs[piece], i);
      };
      add_octets<formats::iq2_s>(grid.levels, octet, both & 0xF, both >> 4, sums);
    }
    sums.end_block(STRATA_READ_HALF(from, scale) * formats::iq2_s::step);
  }
};

template <>
struct decoder<formats::iq3_xxs> : decoder_of<formats::iq3_xxs, 62, 124> {
  static constexpr auto grid = ranked(codebooks::iq3_xxs_on_host, 3, bias);

  STRATA_INLINE static void run(tile<formats::iq3_xxs> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto packed = STRATA_READ(from, signs);
    for (int piece = 0; piece < 8; ++piece) {
      const words signs = widen_signs(packed[piece]);
      const auto four = [&](int i) STRATA_INLINE_LAMBDA {
        return gather(grid.octets, bit_field(codes[2 * piece + i / 4], i % 4 * 8, 8));
      };
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA {
        return four(2 * i) | four(2 * i + 1) << 4 | spread_byte(signs, i);
      };
      add_octets<formats::iq3_xxs>(grid.levels, octet, packed[piece] >> 28, words{}, sums);
    }
    sums.end_block(STRATA_READ_HALF(from, scale) * formats::iq3_xxs::step);
  }
};

template <>
struct decoder<formats::iq3_s> : decoder_of<formats::iq3_s, 15, 30> {
  static constexpr auto grid = ranked(codebooks::iq3_s_on_host, 1, bias);

  STRATA_INLINE static void run(tile<formats::iq3_s> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto ninth_bits = STRATA_READ(from, high);
    const auto signs = STRATA_READ(from, signs);
    const auto scales = STRATA_READ(from, scales);
    for (int piece = 0; piece < 8; ++piece) {
      const words high = ninth_bits.part(piece, 8);
      const auto four = [&](int i) STRATA_INLINE_LAMBDA {
        return gather(grid.octets,
                      bit_field(codes[2 * piece + i / 4], i % 4 * 8, 8) | (high << (8 - i) & 0x100));
      };
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA {
        return four(2 * i) | four(2 * i + 1) << 4 | spread_byte(signs[piece], i);
      };
      add_octets<formats::iq3_s>(grid.levels, octet, scales.part(piece, 4), words{}, sums);
    }
    sums.end_block(STRATA_READ_HALF(from, scale));
  }
};

/// IQ1's codebook is stored as octets. Here the top bit of a nibble moves the weight down, not up.
inline constexpr formats::level_table iq1_levels{{0x00120A02, 0, 0x00100800, 0}};

template <>
struct decoder<formats::iq1_s> : decoder_of<formats::iq1_s, 9, 18> {
  STRATA_INLINE static void run(tile<formats::iq1_s> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto packed = STRATA_READ(from, high);
    for (int piece = 0; piece < 8; ++piece) {
      const words high = packed.part(piece, 16), down = -(high >> 15) & 0x88888888;
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA {
        return gather(codebooks::iq1_on_host, bit_field(codes[piece], 8 * i, 8) | bit_field(high, 3 * i, 3)
                                                                                      << 8) |
               down;
      };
      add_octets<formats::iq1_s>(iq1_levels, octet, bit_field(high, 12, 3), words{}, sums);
    }
    sums.end_block(STRATA_READ_HALF(from, scale) * formats::iq1_s::step);
  }
};

template <>
struct decoder<formats::iq1_m> : decoder_of<formats::iq1_m, 9, 18> {
  STRATA_INLINE static void run(tile<formats::iq1_m> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto packed = STRATA_READ(from, high);
    const auto scales = STRATA_READ(from, scales);
    for (int piece = 0; piece < 8; ++piece) {
      const words high = packed.part(piece, 16),
                  both = shift_right(scales.part(piece / 2, 16), piece % 2 * 6);
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA {
        const words down = -bit_field(high, 4 * i + 3, 1) & 0x88888888;
        return gather(codebooks::iq1_on_host, bit_field(codes[piece], 8 * i, 8) | bit_field(high, 4 * i, 3)
                                                                                      << 8) |
               down;
      };
      add_octets<formats::iq1_m>(iq1_levels, octet, both & 7, bit_field(both, 3, 3), sums);
    }
    words scale{};
    STRATA_UNROLL
    for (int i = 0; i < 4; ++i) scale |= scales.part(4 * i + 3, 4) << 4 * i;
    sums.end_block(from_halves(scale) * formats::iq1_m::step);
  }
};

}  // namespace strata::detail::cpu::STRATA_SIMD
