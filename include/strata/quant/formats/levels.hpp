#pragma once

// IQ4_NL, IQ4_XS, MXFP4 and NVFP4, in which a 4-bit code indexes a table of 16 unevenly spaced levels.

#include "strata/quant/piece.hpp"

namespace strata::detail::formats {

/// The 16 levels as signed bytes, packed into words so that a lookup is a byte shuffle in registers.
struct level_table {
  std::uint32_t words[4];
};

/// IQ4's levels: -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113.
STRATA_HOST_DEVICE constexpr level_table iq4_levels() {
  return {{0xBFAD9881, 0xF6EADDCF, 0x26190D01, 0x71594535}};
}

/// The FP4 levels: the E2M1 floats, doubled to make them integers: 0, 1, 2, 3, 4, 6, 8, 12, and their
/// negatives.
STRATA_HOST_DEVICE constexpr level_table fp4_levels() {
  return {{0x03020100, 0x0C080604, 0xFDFEFF00, 0xF4F8FAFC}};
}

/// Looks up the four lowest nibbles in the table, and returns their levels as four bytes.
STRATA_HOST_DEVICE std::uint32_t look_up(const level_table& table, std::uint32_t nibbles) {
  const std::uint32_t low = choose_bytes(table.words[0], table.words[1], nibbles & 0x7777);
  const std::uint32_t high = choose_bytes(table.words[2], table.words[3], nibbles & 0x7777);
  return choose_bytes(low, high, 0x3210 | (nibbles & 0x8888) >> 1);
}

/// The levels of a word's four low nibbles and of its four high nibbles, as bytes.
struct level_words {
  std::uint32_t low, high;
};

STRATA_HOST_DEVICE level_words levels_in(const level_table& table, std::uint32_t word) {
  const std::uint32_t first = look_up(table, word), second = look_up(table, word >> 16);
  return {choose_bytes(first, second, 0x6420), choose_bytes(first, second, 0x7531)};
}

/// Unpacks a `piece` of 32 weights from 16 bytes, whose low nibbles index the levels of weights 0 to 15, and
/// whose high nibbles those of weights 16 to 31.
template <class Unit>
STRATA_HOST_DEVICE piece levels_of(const level_table& table, const Unit* bytes) {
  piece result;
  for (int i = 0; i < 4; ++i) {
    const level_words levels = levels_in(table, word_at(bytes, i));
    result.codes[i] = levels.low;
    result.codes[i + 4] = levels.high;
  }
  return result;
}

struct iq4_nl : defaults {
  static constexpr int weights = 32;
  struct block {
    float16 scale;
    std::uint16_t codes[8];
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int /*index*/) {
    return levels_of(iq4_levels(), from.codes);
  }
};

struct iq4_xs : defaults {
  static constexpr int weights = 256;
  static constexpr bool has_sub_scales = true;
  struct block {
    float16 scale;
    std::uint16_t scales_high;
    std::uint32_t scales_low;
    std::uint32_t codes[32];
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int index) {
    piece result = levels_of(iq4_levels(), from.codes + 4 * index);
    const int scale = bit_field(from.scales_low, 4 * index, 4) | bit_field(from.scales_high, 2 * index, 2)
                                                                     << 4;
    result.scales[0] = result.scales[1] = scale - 32;
    return result;
  }
};

struct mxfp4 : defaults {
  static constexpr int weights = 32;
  struct block {
    std::uint8_t exponent;
    std::uint8_t codes[16];
  };

  /// Returns 2^(exponent - 128), which is half the E8M0 scale because `fp4_levels` are doubled.
  STRATA_HOST_DEVICE static float scale(const block& from) {
    const std::uint32_t exponent = from.exponent;
    return bits_as<float>(exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23);
  }
  STRATA_HOST_DEVICE static piece unpack(const block& from, int /*index*/) {
    return levels_of(fp4_levels(), from.codes);
  }
};

/// Each 16 weights have an unsigned E4M3 scale and eight bytes of codes: the first eight weights in the low
/// nibbles, and the others in the high nibbles. A whole matrix has a further scale, in a tensor of its own.
struct nvfp4 : defaults {
  static constexpr int weights = 64;
  static constexpr bool has_sub_scales = true, has_split_scales = true;
  using block_sum = float;
  struct block {
    std::uint32_t scales;
    std::uint32_t codes[8];
  };

  /// Every E4M3 value is a multiple of 2^-9. This is half of that, because `fp4_levels` are doubled.
  STRATA_HOST_DEVICE static float scale(const block& /*from*/) { return 0x1p-10F; }

  /// The scale of the `span`-th 16 weights, in units of 2^-9. As in ggml, the code for NaN gives 0.
  STRATA_HOST_DEVICE static int sub_scale(const block& from, int span) {
    const int code = static_cast<int>(bit_field(from.scales, 8 * span, 8));
    const int exponent = code >> 3 & 0xF, mantissa = code & 7;
    return code == 0x7F ? 0 : exponent == 0 ? mantissa : (8 + mantissa) << (exponent - 1);
  }

  /// Words i and i + 4 of the codes of the `index`-th piece.
  STRATA_HOST_DEVICE static level_words words_of(const block& from, int index, int i) {
    const std::uint32_t* codes = from.codes + 4 * index + i % 2;
    return levels_in(fp4_levels(), byte_fields(codes[0], i / 2 * 4, 4) | byte_fields(codes[2], i / 2 * 4, 4)
                                                                             << 4);
  }

  STRATA_HOST_DEVICE static piece unpack(const block& from, int index) {
    piece result;
    for (int i = 0; i < 4; ++i) {
      const level_words levels = words_of(from, index, i);
      result.codes[i] = levels.low;
      result.codes[i + 4] = levels.high;
    }
    for (int half = 0; half < 2; ++half) result.scales[half] = sub_scale(from, 2 * index + half);
    return result;
  }
};

}  // namespace strata::detail::formats
