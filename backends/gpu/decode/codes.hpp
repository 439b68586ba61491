#pragma once

// How a thread turns a group's stored words into bytes for dot products. The GPU has only a few instructions
// to spend on each word, so the most used formats take shorter ways than their traits do.

#include "gpu/decode/activations.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::gpu::decode {

using formats::byte_fields;

/// What a format's `codes_of` says unless it says otherwise.
struct plain_codes {
  static constexpr bool has_shortcut =
      false;  ///< If so, `word(stored, piece, i, codebook)` is a piece's i-th.
  static constexpr code_order order = code_order::plain;
  static constexpr int bias = 0;          ///< Bytes are unsigned, and so much greater than their codes.
  static constexpr int surplus_bits = 0;  ///< Codes lie so many bits up in their bytes.
};

struct shortcut : plain_codes {
  static constexpr bool has_shortcut = true;
};

template <class Trait>
struct codes_of : plain_codes {};

/// The four bytes at an even offset.
STRATA_DEVICE std::uint32_t word_from(const std::uint32_t* stored, int offset) {
  return offset % 4 == 0 ? stored[offset / 4] : byte_perm(stored[offset / 4], stored[offset / 4 + 1], 0x5432);
}

/// Moves bit `from` of a word to bit `to`, and all others with it.
STRATA_DEVICE std::uint32_t moved(std::uint32_t word, int from, int to) {
  return to >= from ? word << (to - from) : word >> (from - to);
}

template <>
struct codes_of<formats::q2_0> : shortcut {
  static constexpr code_order order = code_order::transposed;
  static constexpr int bias = 1;
  STRATA_DEVICE static std::uint32_t word(const std::uint32_t* stored, int piece, int i, const void*) {
    return byte_fields(word_from(stored, piece / 2 * 18 + 2 + piece % 2 * 8 + i / 4 * 4), i % 4 * 2, 2);
  }
};

template <>
struct codes_of<formats::q4_0> : shortcut {
  static constexpr int bias = 8;
  STRATA_DEVICE static std::uint32_t word(const std::uint32_t* stored, int piece, int i, const void*) {
    return byte_fields(word_from(stored, piece * 18 + 2 + i % 4 * 4), i / 4 * 4, 4);
  }
};

template <>
struct codes_of<formats::q8_0> : shortcut {
  STRATA_DEVICE static std::uint32_t word(const std::uint32_t* stored, int piece, int i, const void*) {
    return word_from(stored, piece * 34 + 2 + i * 4);
  }
};

/// At the top of its byte, a code is signed once its highest bit is inverted.
template <>
struct codes_of<formats::q3_k> : shortcut {
  static constexpr int surplus_bits = 5;
  STRATA_DEVICE static std::uint32_t word(const std::uint32_t* stored, int piece, int i, const void*) {
    const std::uint32_t low = moved(stored[8 + piece / 4 * 8 + i], piece % 4 * 2, 5);
    return select_bits(0x60606060U, low, 0x80808080U) ^ (moved(stored[i], piece, 7) & 0x80808080U);
  }
};

template <>
struct codes_of<formats::q6_k> : shortcut {
  static constexpr int surplus_bits = 2;
  STRATA_DEVICE static std::uint32_t word(const std::uint32_t* stored, int piece, int i, const void*) {
    const std::uint32_t low = moved(stored[piece / 4 * 16 + piece % 2 * 8 + i], piece / 2 % 2 * 4, 2);
    const std::uint32_t high = moved(stored[32 + piece / 4 * 8 + i], piece % 4 * 2, 6);
    return select_bits(0x3C3C3C3CU, low, 0x80808080U) ^ (high & 0xC0C0C0C0U);
  }
};

/// The first eight levels are negative and the rest positive. A table of magnitudes gives zero, its entries'
/// sign, for a nibble whose top bit is set, so each level comes from exactly one of two tables.
template <int FirstByte, int PieceBytes>
struct iq4_codes : shortcut {
  static constexpr code_order order = code_order::interleaved;
  static constexpr int bias = 128;
  STRATA_DEVICE static std::uint32_t word(const std::uint32_t* stored, int piece, int i, const void*) {
    constexpr formats::level_table levels = formats::iq4_levels();
    const auto magnitudes = [](std::uint32_t negative) { return ~negative + formats::each_byte; };
    const std::uint32_t nibbles = word_from(stored, FirstByte + piece * PieceBytes + i / 2 * 4);
    // Blocks have one dimension. Adding a zero that the compiler cannot see keeps the tables in registers.
    const std::uint32_t negative = magnitudes(levels.words[0]) + threadIdx.y;
    const std::uint32_t positive = levels.words[2] + threadIdx.y;
    const std::uint32_t own = nibbles >> i % 2 * 16;
    return 0x80808080U + byte_or_sign_perm(positive, levels.words[3], own ^ 0x8888) -
           byte_or_sign_perm(negative, magnitudes(levels.words[1]), own);
  }
};

template <>
struct codes_of<formats::iq4_nl> : iq4_codes<2, 18> {};

template <>
struct codes_of<formats::iq4_xs> : iq4_codes<8, 16> {};

/// 0xFF in each byte whose bit is set in the `nibble`-th four bits of `signs`.
STRATA_DEVICE std::uint32_t sign_bytes(std::uint32_t signs, int nibble) {
  const std::uint32_t bits = byte_perm(byte_fields(signs, nibble % 2 * 4, 4), 0, 0x4440 + nibble / 2);
  return byte_or_sign_perm(bits * 0x10204080U, 0, 0xBA98);
}

/// The codebook's magnitudes are odd, so inverting all bits but the lowest negates them.
template <>
struct codes_of<formats::iq3_s> : shortcut {
  STRATA_DEVICE static std::uint32_t word(const std::uint32_t* stored, int piece, int i,
                                          const void* codebook) {
    const std::uint32_t low = word_from(stored, 2 + piece * 8 + i / 4 * 4);
    const std::uint32_t high =
        formats::spread_bits(word_from(stored, 66 + piece / 4 * 4) >> (piece % 4 * 8 + i / 4 * 4));
    const std::uint32_t entry = byte_or_sign_perm(low, high, 0xCC40 + i % 4 * 0x11);
    return static_cast<const std::uint32_t*>(codebook)[entry] ^
           (sign_bytes(word_from(stored, 74 + piece * 4), i) & 0xFEFEFEFEU);
  }
};

template <class Trait>
STRATA_HOST_DEVICE constexpr scheme scheme_of() {
  return {Trait::weights, codes_of<Trait>::order, Trait::has_minimums ? 1 : -codes_of<Trait>::bias,
          Trait::has_minimums && Trait::has_split_scales};
}

}  // namespace strata::detail::gpu::decode
