#pragma once

// Unpacks each weight format's codes for the decode GEMV, an octet at a time. The four lanes of a quad share
// a piece, so the format's own `unpack`, which returns a whole piece, would do four times the work. Each
// `octets_of<Trait>` provides:
//
//   octet(block, index, t, codebook)   lane t's codes of the block's index-th piece, in `order`
//   sub_scale(block, index, half)      optional: a cheaper way to a sub-scale than the format's `unpack`

#include "gpu/decode/activations.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::gpu::decode {

using formats::bit_field;
using formats::byte_fields;
using formats::each_byte;
using formats::word_at;

template <code_order Order, int Bias = 0, int SurplusBits = 0>
struct octet_layout {
  static constexpr code_order order = Order;
  static constexpr int bias = Bias;                 ///< Each unpacked byte is its code plus this.
  static constexpr int surplus_bits = SurplusBits;  ///< Each code is shifted left by this many bits.
  static constexpr bool packs_minimums = false;     ///< See `six_bit_layout`.
};

template <class Trait>
struct octets_of;

/// Shifts a word so that bit `from` lands at bit `to`.
STRATA_DEVICE std::uint32_t moved(std::uint32_t word, int from, int to) {
  return to >= from ? word << (to - from) : word >> (from - to);
}

/// Extracts and sign-extends one byte. dp4a does it on a less busy execution unit than shifts would use.
STRATA_DEVICE int signed_byte(std::uint32_t word, int index) { return dot4(word, 1U << 8 * index, 0); }

/// Lane t's octet in the `halves` order, where `word_of(i)` is the piece's i-th word in natural order.
template <class WordOf>
STRATA_DEVICE uint2 from_halves(int t, WordOf word_of) {
  return {word_of(t), word_of(t + 4)};
}

STRATA_DEVICE uint2 nibble_halves(std::uint32_t word) {
  return {byte_fields(word, 0, 4), byte_fields(word, 4, 4)};
}

/// Lane t's octet of 5-bit codes, given its word of nibbles and the block's 32 fifth bits. One multiplication
/// moves each of four fifth bits into its byte.
STRATA_DEVICE uint2 with_fifth_bits(std::uint32_t nibbles, const void* fifth_bits, int t) {
  const std::uint8_t* bytes = static_cast<const std::uint8_t*>(fifth_bits) + t / 2;
  const std::uint32_t own = t % 2 == 0 ? 0x0F : 0xF0, spread = t % 2 == 0 ? 0x02040810 : 0x00204081;
  const auto word = [&](int half) {
    return select_bits(0x0F0F0F0FU, nibbles >> 4 * half, (bytes[2 * half] & own) * spread & 0x10101010U);
  };
  return {word(0), word(1)};
}

template <>
struct octets_of<formats::q2_0> : octet_layout<code_order::transposed, 1> {
  STRATA_DEVICE static uint2 octet(const formats::q2_0::block& from, int index, int t, const void*) {
    const std::uint32_t word = word_at(from.codes, t);
    return {byte_fields(word, 4 * index, 2), byte_fields(word, 4 * index + 2, 2)};
  }
};

template <>
struct octets_of<formats::q4_0> : octet_layout<code_order::halves, 8> {
  STRATA_DEVICE static uint2 octet(const formats::q4_0::block& from, int, int t, const void*) {
    return nibble_halves(word_at(from.codes, t));
  }
};

template <>
struct octets_of<formats::q4_1> : octet_layout<code_order::halves> {
  STRATA_DEVICE static uint2 octet(const formats::q4_1::block& from, int, int t, const void*) {
    return nibble_halves(from.codes[t]);
  }
};

template <>
struct octets_of<formats::q5_0> : octet_layout<code_order::halves, 16> {
  STRATA_DEVICE static uint2 octet(const formats::q5_0::block& from, int, int t, const void*) {
    return with_fifth_bits(word_at(from.codes, t), from.high, t);
  }
};

template <>
struct octets_of<formats::q5_1> : octet_layout<code_order::halves> {
  STRATA_DEVICE static uint2 octet(const formats::q5_1::block& from, int, int t, const void*) {
    return with_fifth_bits(from.codes[t], &from.high, t);
  }
};

template <>
struct octets_of<formats::q8_0> : octet_layout<code_order::halves> {
  STRATA_DEVICE static uint2 octet(const formats::q8_0::block& from, int, int t, const void*) {
    return from_halves(t, [&](int i) { return word_at(from.codes, i); });
  }
};

template <>
struct octets_of<formats::q2_k> : octet_layout<code_order::halves> {
  STRATA_DEVICE static uint2 octet(const formats::q2_k::block& from, int index, int t, const void*) {
    return from_halves(t,
                       [&](int i) { return byte_fields(from.codes[index / 4 * 8 + i], index % 4 * 2, 2); });
  }
};

/// Q3_K codes go in the top three bits of their bytes, where inverting the highest bit makes them signed.
template <>
struct octets_of<formats::q3_k> : octet_layout<code_order::halves, 0, 5> {
  STRATA_DEVICE static uint2 octet(const formats::q3_k::block& from, int index, int t, const void*) {
    return from_halves(t, [&](int i) {
      const std::uint32_t low = moved(word_at(from.codes, index / 4 * 8 + i), index % 4 * 2, 5);
      return select_bits(0x60606060U, low, 0x80808080U) ^
             (moved(word_at(from.high, i), index, 7) & 0x80808080U);
    });
  }
  STRATA_DEVICE static int sub_scale(const formats::q3_k::block& from, int index, int half) {
    const int four = index / 2;
    const std::uint32_t scales = byte_fields(word_at(from.scales_low, four % 2), four / 2 * 4, 4) |
                                 (moved(word_at(from.scales_high, 0), 2 * four, 4) & 0x30303030U);
    return dot4(scales, 1U << 8 * (index % 2 * 2 + half), -32);
  }
};

/// The 6-bit sub-scales and minimums of Q4_K and Q5_K. Four of them are assembled at once.
struct six_bit_layout : octet_layout<code_order::halves> {
  static constexpr bool packs_minimums = true;

  STRATA_DEVICE static int sub_scale(const auto& from, int index, int) {
    return signed_byte(four_fields(from.scales, 0, index / 4), index % 4);
  }
  /// The minimums of the first or the last four pieces, a byte each.
  STRATA_DEVICE static std::uint32_t four_minimums(const auto& from, int half) {
    return four_fields(from.scales, 1, half);
  }

  STRATA_DEVICE static std::uint32_t four_fields(const std::uint32_t (&words)[3], int kind, int half) {
    const std::uint32_t first = byte_fields(words[kind], 0, 6);
    const std::uint32_t last = byte_fields(words[2], 4 * kind, 4) | (moved(words[kind], 6, 4) & 0x30303030U);
    return half == 0 ? first : last;
  }
};

template <>
struct octets_of<formats::q4_k> : six_bit_layout {
  STRATA_DEVICE static uint2 octet(const formats::q4_k::block& from, int index, int t, const void*) {
    return from_halves(t,
                       [&](int i) { return byte_fields(from.codes[index / 2 * 8 + i], index % 2 * 4, 4); });
  }
};

template <>
struct octets_of<formats::q5_k> : six_bit_layout {
  STRATA_DEVICE static uint2 octet(const formats::q5_k::block& from, int index, int t, const void*) {
    return from_halves(t, [&](int i) {
      return byte_fields(from.codes[index / 2 * 8 + i], index % 2 * 4, 4) |
             (moved(from.high[i], index, 4) & 0x10101010U);
    });
  }
};

template <>
struct octets_of<formats::q6_k> : octet_layout<code_order::halves, 0, 2> {
  STRATA_DEVICE static uint2 octet(const formats::q6_k::block& from, int index, int t, const void*) {
    return from_halves(t, [&](int i) {
      const std::uint32_t low = word_at(from.codes, index / 4 * 16 + index % 2 * 8 + i);
      const std::uint32_t high = word_at(from.high, index / 4 * 8 + i);
      return select_bits(0x3C3C3C3CU, moved(low, index / 2 % 2 * 4, 2), 0x80808080U) ^
             (moved(high, index % 4 * 2, 6) & 0xC0C0C0C0U);
    });
  }
  STRATA_DEVICE static int sub_scale(const formats::q6_k::block& from, int index, int half) {
    return signed_byte(from.scales[index], half);
  }
};

/// Looks up the levels of a word's four lowest nibbles with byte permutes. Eight levels of the table are
/// negative, and the other eight are not, so there are two tables of magnitudes. For a selector whose top bit
/// is set, the permute returns the entry's sign, which is zero, so each level comes from exactly one table.
STRATA_DEVICE std::uint32_t signed_levels(uint2 positive, std::uint32_t for_positive, uint2 negative,
                                          std::uint32_t for_negative) {
  // `threadIdx.y` is always zero, but the compiler cannot know, so adding it keeps the tables in registers.
  return (0x80808080U + byte_or_sign_perm(positive.x + threadIdx.y, positive.y, for_positive) -
          byte_or_sign_perm(negative.x + threadIdx.y, negative.y, for_negative)) ^
         0x80808080U;
}

STRATA_DEVICE uint2 iq4_octet(std::uint32_t nibbles) {
  constexpr formats::level_table levels = formats::iq4_levels();
  const auto four = [&](std::uint32_t own) {
    return signed_levels({levels.words[2], levels.words[3]}, own ^ 0x8888,
                         {~levels.words[0] + each_byte, ~levels.words[1] + each_byte}, own);
  };
  return {four(nibbles), four(nibbles >> 16)};
}

STRATA_DEVICE std::uint32_t fp4_word(std::uint32_t nibbles) {
  constexpr formats::level_table levels = formats::fp4_levels();
  const uint2 magnitudes{levels.words[0], levels.words[1]};
  return signed_levels(magnitudes, nibbles, magnitudes, nibbles ^ 0x8888);
}

template <>
struct octets_of<formats::iq4_nl> : octet_layout<code_order::interleaved> {
  STRATA_DEVICE static uint2 octet(const formats::iq4_nl::block& from, int, int t, const void*) {
    return iq4_octet(word_at(from.codes, t));
  }
};

template <>
struct octets_of<formats::iq4_xs> : octet_layout<code_order::interleaved> {
  STRATA_DEVICE static uint2 octet(const formats::iq4_xs::block& from, int index, int t, const void*) {
    return iq4_octet(from.codes[4 * index + t]);
  }
  STRATA_DEVICE static int sub_scale(const formats::iq4_xs::block& from, int index, int) {
    // The low four bits of byte i are the high scale bits of pieces 2i and 2i + 1.
    const std::uint32_t high = byte_perm(from.scales_high, from.scales_high >> 4, 0x5140);
    const std::uint32_t scales =
        byte_fields(from.scales_low, index % 2 * 4, 4) | (moved(high, index % 2 * 2, 4) & 0x30303030U);
    return dot4(scales, 1U << 8 * (index / 2), -32);
  }
};

template <>
struct octets_of<formats::mxfp4> : octet_layout<code_order::interleaved> {
  STRATA_DEVICE static uint2 octet(const formats::mxfp4::block& from, int, int t, const void*) {
    const std::uint8_t* bytes = from.codes + 4 * t;
    return {fp4_word(bytes[0] + 256 * bytes[1]), fp4_word(bytes[2] + 256 * bytes[3])};
  }
};

template <>
struct octets_of<formats::nvfp4> : octet_layout<code_order::halves> {
  STRATA_DEVICE static uint2 octet(const formats::nvfp4::block& from, int index, int t, const void*) {
    const std::uint32_t* codes = from.codes + 4 * index + t % 2;
    const std::uint32_t nibbles =
        select_bits(0x0F0F0F0FU, codes[0] >> t / 2 * 4, codes[2] << (4 - t / 2 * 4));
    const std::uint32_t first = fp4_word(nibbles), second = fp4_word(nibbles >> 16);
    return {byte_perm(first, second, 0x6420), byte_perm(first, second, 0x7531)};
  }
};

}  // namespace strata::detail::gpu::decode
