#pragma once

// Decoders for the codebook formats (IQ1, IQ2 and IQ3). Their block layouts are described in quant/formats.
//
// `read(tile, use)` calls `use(index, coded_piece)` for each 32 weights of a block, and returns the block's
// scale.

#include "cpu/kernels/simd/formats/codebook.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// Unpacks the lowest four fields of each word, each `bits` wide, into one byte each.
STRATA_INLINE words widen(words packed, int bits) {
  const std::uint32_t two = (1U << 2 * bits) - 1, one = ((1U << bits) - 1) * 0x00010001;
  const words halves = (packed & two) | (packed << (16 - 2 * bits) & two << 16);
  return (halves & one) | (halves << (8 - bits) & one << 8);
}

/// Each byte holds seven stored sign bits. This adds the eighth, which the format defines so that the number
/// of negative weights is even.
STRATA_INLINE words with_parity(words signs) {
  constexpr formats::level_table odd{{0x00808000, 0x80000080, 0x80000080, 0x00808000}};
  return signs | look_up(odd, byte_fields(signs ^ signs >> 4, 0, 4));
}

template <class Format, int Bias>
struct grid_decoder : decoder_of<Format, Bias, 2 * Bias> {
  STRATA_INLINE static void run(tile<Format> from, auto& sums) {
    sums.end_block(decoder<Format>::read(
        from, [&](int, const auto& piece) STRATA_INLINE_LAMBDA { add_octets<Format>(piece, sums); }));
  }
};

template <>
struct decoder<formats::iq2_xxs> : grid_decoder<formats::iq2_xxs, 43> {
  static constexpr ranked_codebook grid{codebooks::iq2_xxs_on_host, 4, bias};

  STRATA_INLINE static floats read(tile<formats::iq2_xxs> from, auto use) {
    const auto codes = STRATA_READ(from, codes);
    for (int piece = 0; piece < 8; ++piece) {
      const words rest = codes[2 * piece + 1];
      use(piece, coded_piece<1>{{codes[2 * piece]}, {}, with_parity(widen(rest, 7)), {rest >> 28}});
    }
    return STRATA_READ_HALF(from, scale) * formats::iq2_xxs::step;
  }
};

template <>
struct decoder<formats::iq2_xs> : grid_decoder<formats::iq2_xs, 43> {
  static constexpr ranked_codebook grid{codebooks::iq2_xs_on_host, 4, bias};

  STRATA_INLINE static floats read(tile<formats::iq2_xs> from, auto use) {
    const auto codes = STRATA_READ(from, codes);
    const auto scales = STRATA_READ(from, scales);
    for (int piece = 0; piece < 8; ++piece) {
      const field<2> bytes = pair_bytes(codes[2 * piece], codes[2 * piece + 1]);
      const words swap_middle = repeated(0x03010200, 0x07050604, 0x0B090A08, 0x0F0D0E0C);
      const words rest = shuffle_bytes(bytes[1], swap_middle), both = scales.part(piece, 8);
      use(piece, coded_piece<1>{{shuffle_bytes(bytes[0], swap_middle)},
                                {byte_fields(rest, 0, 1)},
                                with_parity(byte_fields(rest, 1, 7)),
                                {both & 0xF, both >> 4}});
    }
    return STRATA_READ_HALF(from, scale) * formats::iq2_xs::step;
  }
};

template <>
struct decoder<formats::iq2_s> : grid_decoder<formats::iq2_s, 43> {
  static constexpr ranked_codebook grid{codebooks::iq2_s_on_host, 4, bias};

  STRATA_INLINE static floats read(tile<formats::iq2_s> from, auto use) {
    const auto codes = STRATA_READ(from, codes);
    const auto signs = STRATA_READ(from, signs);
    const auto high_then_scales = from.read<offsetof(block, high), 4>();
    for (int piece = 0; piece < 8; ++piece) {
      const words high = widen(high_then_scales.part(piece, 8), 2),
                  both = high_then_scales.part(8 + piece, 8);
      use(piece, coded_piece<1>{{codes[piece]}, {high}, signs[piece], {both & 0xF, both >> 4}});
    }
    return STRATA_READ_HALF(from, scale) * formats::iq2_s::step;
  }
};

template <>
struct decoder<formats::iq3_xxs> : grid_decoder<formats::iq3_xxs, 62> {
  static constexpr ranked_codebook grid{codebooks::iq3_xxs_on_host, 3, bias};

  STRATA_INLINE static floats read(tile<formats::iq3_xxs> from, auto use) {
    const auto codes = STRATA_READ(from, codes);
    const auto packed = STRATA_READ(from, signs);
    for (int piece = 0; piece < 8; ++piece) {
      const words signs = with_parity(widen(packed[piece], 7));
      use(piece, coded_piece<2>{{codes[2 * piece], codes[2 * piece + 1]}, {}, signs, {packed[piece] >> 28}});
    }
    return STRATA_READ_HALF(from, scale) * formats::iq3_xxs::step;
  }
};

template <>
struct decoder<formats::iq3_s> : grid_decoder<formats::iq3_s, 15> {
  static constexpr ranked_codebook grid{codebooks::iq3_s_on_host, 1, bias};

  STRATA_INLINE static floats read(tile<formats::iq3_s> from, auto use) {
    const auto codes = STRATA_READ(from, codes);
    const auto ninth_bits = STRATA_READ(from, high);
    const auto signs = STRATA_READ(from, signs);
    const auto scales = STRATA_READ(from, scales);
    for (int piece = 0; piece < 8; ++piece) {
      const words high = ninth_bits.part(piece, 8);
      use(piece, coded_piece<2>{{codes[2 * piece], codes[2 * piece + 1]},
                                {widen(high, 1), widen(high >> 4, 1)},
                                signs[piece],
                                {scales.part(piece, 4)}});
    }
    return STRATA_READ_HALF(from, scale);
  }
};

template <>
struct decoder<formats::iq1_s> : grid_decoder<formats::iq1_s, iq1_codebook::bias> {
  static constexpr iq1_codebook grid{};

  STRATA_INLINE static floats read(tile<formats::iq1_s> from, auto use) {
    const auto codes = STRATA_READ(from, codes);
    const auto packed = STRATA_READ(from, high);
    for (int piece = 0; piece < 8; ++piece) {
      const words high = packed.part(piece, 16);
      use(piece, coded_piece<1>{{codes[piece]}, {widen(high, 3)}, -(high >> 15), {bit_field(high, 12, 3)}});
    }
    return STRATA_READ_HALF(from, scale) * formats::iq1_s::step;
  }
};

template <>
struct decoder<formats::iq1_m> : grid_decoder<formats::iq1_m, iq1_codebook::bias> {
  static constexpr iq1_codebook grid{};

  STRATA_INLINE static floats read(tile<formats::iq1_m> from, auto use) {
    const auto codes = STRATA_READ(from, codes);
    const auto packed = STRATA_READ(from, high);
    const auto scales = STRATA_READ(from, scales);
    for (int piece = 0; piece < 8; ++piece) {
      const words high = widen(packed.part(piece, 16), 4), down = byte_fields(high, 3, 1),
                  both = shift_right(scales.part(piece / 2, 16), piece % 2 * 6);
      use(piece, coded_piece<1>{{codes[piece]},
                                {byte_fields(high, 0, 3)},
                                (down << 8) - down,
                                {both & 7, bit_field(both, 3, 3)}});
    }
    words scale{};
    STRATA_UNROLL
    for (int i = 0; i < 4; ++i) scale |= scales.part(4 * i + 3, 4) << 4 * i;
    return from_halves(scale) * formats::iq1_m::step;
  }
};

}  // namespace strata::detail::cpu::STRATA_SIMD
