#pragma once

// Blocks of 256 evenly spaced levels, with a small integer scale for every 16 or 32.

#include "strata/quant/piece.hpp"

namespace strata::detail::formats {

/// Each run of 32 code bytes holds four pieces, two bits apiece. A byte of `scales` is a scale and a minimum.
struct q2_k : defaults {
  static constexpr int weights = 256;
  static constexpr bool has_minimums = true, has_sub_scales = true, has_split_scales = true;
  struct block {
    std::uint16_t scales[8];
    std::uint32_t codes[16];
    float16 scale, min_scale;
  };

  STRATA_HOST_DEVICE static float min_scale(const block& from) { return to_float(from.min_scale); }
  STRATA_HOST_DEVICE static piece unpack(const block& from, int index) {
    piece result;
    for (int i = 0; i < 8; ++i)
      result.codes[i] = byte_fields(from.codes[index / 4 * 8 + i], index % 4 * 2, 2);
    for (int half = 0; half < 2; ++half) {
      result.scales[half] = bit_field(from.scales[index], 8 * half, 4);
      result.minimums[half] = bit_field(from.scales[index], 8 * half + 4, 4);
    }
    return result;
  }
};

/// Codes as in Q2_K, with a third bit from `high`. Scales have four low bits and two high ones.
struct q3_k : defaults {
  static constexpr int weights = 256;
  static constexpr bool has_sub_scales = true, has_split_scales = true;
  struct block {
    std::uint16_t high[16];
    std::uint16_t codes[32];
    std::uint16_t scales_low[4], scales_high[2];
    float16 scale;
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int index) {
    piece result;
    for (int i = 0; i < 8; ++i) {
      const std::uint32_t low = byte_fields(word_at(from.codes, index / 4 * 8 + i), index % 4 * 2, 2);
      result.codes[i] = centred(low | byte_fields(word_at(from.high, i), index, 1) << 2, 4);
    }
    const std::uint32_t scales = byte_fields(from.scales_low[index % 4], index / 4 * 4, 4) |
                                 byte_fields(from.scales_high[index % 2], index / 2 * 2, 2) << 4;
    for (int half = 0; half < 2; ++half)
      result.scales[half] = static_cast<int>(bit_field(scales, 8 * half, 8)) - 32;
    return result;
  }
};

/// What Q4_K and Q5_K share. Each run of 32 code bytes holds two pieces. The first four six-bit scales and
/// minimums have a byte each; the last four have a nibble of the third word, and those bytes' spare bits.
template <class Block>
STRATA_HOST_DEVICE piece scaled_nibbles(const Block& from, int index) {
  piece result;
  for (int i = 0; i < 8; ++i) result.codes[i] = byte_fields(from.codes[index / 2 * 8 + i], index % 2 * 4, 4);
  std::uint32_t fields[2];
  for (int kind = 0; kind < 2; ++kind) {
    const std::uint32_t own = from.scales[kind];
    const std::uint32_t late = byte_fields(from.scales[2], 4 * kind, 4) | byte_fields(own, 6, 2) << 4;
    fields[kind] = bit_field(index < 4 ? own : late, index % 4 * 8, 6);
  }
  result.scales[0] = result.scales[1] = fields[0];
  result.minimums[0] = result.minimums[1] = fields[1];
  return result;
}

struct q4_k : defaults {
  static constexpr int weights = 256;
  static constexpr bool has_minimums = true, has_sub_scales = true;
  struct block {
    float16 scale, min_scale;
    std::uint32_t scales[3];
    std::uint32_t codes[32];
  };

  STRATA_HOST_DEVICE static float min_scale(const block& from) { return to_float(from.min_scale); }
  STRATA_HOST_DEVICE static piece unpack(const block& from, int index) { return scaled_nibbles(from, index); }
};

struct q5_k : defaults {
  static constexpr int weights = 256;
  static constexpr bool has_minimums = true, has_sub_scales = true;
  struct block {
    float16 scale, min_scale;
    std::uint32_t scales[3];
    std::uint32_t high[8];
    std::uint32_t codes[32];
  };

  STRATA_HOST_DEVICE static float min_scale(const block& from) { return to_float(from.min_scale); }
  STRATA_HOST_DEVICE static piece unpack(const block& from, int index) {
    piece result = scaled_nibbles(from, index);
    for (int i = 0; i < 8; ++i) result.codes[i] |= byte_fields(from.high[i], index, 1) << 4;
    return result;
  }
};

/// Each run of 64 bytes of `codes` and 32 of `high` holds four pieces. Scales are signed bytes.
struct q6_k : defaults {
  static constexpr int weights = 256;
  static constexpr bool has_sub_scales = true, has_split_scales = true;
  struct block {
    std::uint16_t codes[64];
    std::uint16_t high[32];
    std::uint16_t scales[8];
    float16 scale;
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int index) {
    piece result;
    for (int i = 0; i < 8; ++i) {
      const std::uint32_t low = word_at(from.codes, index / 4 * 16 + index % 2 * 8 + i);
      const std::uint32_t high = word_at(from.high, index / 4 * 8 + i);
      result.codes[i] =
          centred(byte_fields(low, index / 2 % 2 * 4, 4) | byte_fields(high, index % 4 * 2, 2) << 4, 32);
    }
    for (int half = 0; half < 2; ++half)
      result.scales[half] = static_cast<int>(bit_field(from.scales[index], 8 * half, 8) ^ 0x80) - 0x80;
    return result;
  }
};

}  // namespace strata::detail::formats
