#pragma once

// Decoders for the formats with a codebook. Their layouts are described in quant/formats.

#include "cpu/kernels/simd/codebook.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// The first four runs of so many `bits`, as a byte each.
STRATA_INLINE words widen(words packed, int bits) {
  const std::uint32_t two = (1U << 2 * bits) - 1, one = ((1U << bits) - 1) * 0x00010001;
  const words halves = (packed & two) | (packed << (16 - 2 * bits) & two << 16);
  return (halves & one) | (halves << (8 - bits) & one << 8);
}

/// Gives each of four bytes of seven signs the eighth, which makes the number of negative ones even.
STRATA_INLINE words with_parity(words signs) {
  constexpr formats::level_table odd{{0x00808000, 0x80000080, 0x80000080, 0x00808000}};
  return signs | look_up(odd, byte_fields(signs ^ signs >> 4, 0, 4));
}

/// The i-th octet of a piece, from its first and last four entries of four weights.
STRATA_INLINE words join_fours(auto first, auto last, int i) {
  return i < 2 ? first(2 * i) | first(2 * i + 1) << 4 : last(2 * i - 4) | last(2 * i - 3) << 4;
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
  static constexpr ranked_codebook grid{codebooks::iq2_xxs_on_host, 4, bias};

  STRATA_INLINE static void run(tile<formats::iq2_xxs> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    for (int piece = 0; piece < 8; ++piece) {
      const auto entry = grid.find(codes[2 * piece]);
      const words signs = with_parity(widen(codes[2 * piece + 1], 7));
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA { return entry(i) | spread_byte(signs, i); };
      add_octets<formats::iq2_xxs>(grid.levels, octet, codes[2 * piece + 1] >> 28, words{}, sums);
    }
    sums.end_block(STRATA_READ_HALF(from, scale) * formats::iq2_xxs::step);
  }
};

template <>
struct decoder<formats::iq2_xs> : decoder_of<formats::iq2_xs, 43, 86> {
  static constexpr ranked_codebook grid{codebooks::iq2_xs_on_host, 4, bias};

  STRATA_INLINE static void run(tile<formats::iq2_xs> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto scales = STRATA_READ(from, scales);
    for (int piece = 0; piece < 8; ++piece) {
      // The four codes' low bytes and their high bytes, in the order 0, 2, 1, 3.
      const field<2> bytes = pair_bytes(codes[2 * piece], codes[2 * piece + 1]);
      const auto entry = grid.find(bytes[0], byte_fields(bytes[1], 0, 1));
      const words signs = with_parity(byte_fields(bytes[1], 1, 7)), both = scales.part(piece, 8);
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA {
        const int place = i % 2 * 2 + i / 2;
        return entry(place) | spread_byte(signs, place);
      };
      add_octets<formats::iq2_xs>(grid.levels, octet, both & 0xF, both >> 4, sums);
    }
    sums.end_block(STRATA_READ_HALF(from, scale) * formats::iq2_xs::step);
  }
};

template <>
struct decoder<formats::iq2_s> : decoder_of<formats::iq2_s, 43, 86> {
  static constexpr ranked_codebook grid{codebooks::iq2_s_on_host, 4, bias};

  STRATA_INLINE static void run(tile<formats::iq2_s> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto signs = STRATA_READ(from, signs);
    const auto high_then_scales = from.read<offsetof(block, high), 4>();
    for (int piece = 0; piece < 8; ++piece) {
      const auto entry = grid.find(codes[piece], widen(high_then_scales.part(piece, 8), 2));
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA { return entry(i) | spread_byte(signs[piece], i); };
      const words both = high_then_scales.part(8 + piece, 8);
      add_octets<formats::iq2_s>(grid.levels, octet, both & 0xF, both >> 4, sums);
    }
    sums.end_block(STRATA_READ_HALF(from, scale) * formats::iq2_s::step);
  }
};

template <>
struct decoder<formats::iq3_xxs> : decoder_of<formats::iq3_xxs, 62, 124> {
  static constexpr ranked_codebook grid{codebooks::iq3_xxs_on_host, 3, bias};

  STRATA_INLINE static void run(tile<formats::iq3_xxs> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto packed = STRATA_READ(from, signs);
    for (int piece = 0; piece < 8; ++piece) {
      const auto first = grid.find(codes[2 * piece]), last = grid.find(codes[2 * piece + 1]);
      const words signs = with_parity(widen(packed[piece], 7));
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA {
        return join_fours(first, last, i) | spread_byte(signs, i);
      };
      add_octets<formats::iq3_xxs>(grid.levels, octet, packed[piece] >> 28, words{}, sums);
    }
    sums.end_block(STRATA_READ_HALF(from, scale) * formats::iq3_xxs::step);
  }
};

template <>
struct decoder<formats::iq3_s> : decoder_of<formats::iq3_s, 15, 30> {
  static constexpr ranked_codebook grid{codebooks::iq3_s_on_host, 1, bias};

  STRATA_INLINE static void run(tile<formats::iq3_s> from, auto& sums) {
    const auto codes = STRATA_READ(from, codes);
    const auto ninth_bits = STRATA_READ(from, high);
    const auto signs = STRATA_READ(from, signs);
    const auto scales = STRATA_READ(from, scales);
    for (int piece = 0; piece < 8; ++piece) {
      const words high = ninth_bits.part(piece, 8);
      const auto first = grid.find(codes[2 * piece], widen(high, 1)),
                 last = grid.find(codes[2 * piece + 1], widen(high >> 4, 1));
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA {
        return join_fours(first, last, i) | spread_byte(signs[piece], i);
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
      const auto entry = gather_four(codebooks::iq1_on_host, codes[piece], widen(high, 3));
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA { return entry(i) | down; };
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
      const auto entry = gather_four(codebooks::iq1_on_host, codes[piece], widen(high & 0x7777, 4));
      const auto octet = [&](int i) STRATA_INLINE_LAMBDA {
        return entry(i) | (-bit_field(high, 4 * i + 3, 1) & 0x88888888);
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
