#pragma once

// The k-quants Q2_K to Q6_K. A block has 256 weights on evenly spaced levels, with a small integer sub-scale
// for every 16 or 32 weights.

#include "strata/quant/piece.hpp"

namespace strata::detail::formats {

/// Codes have two bits. Each run of 32 bytes holds four pieces of 32 weights, one in each 2-bit field of the
/// bytes. Each byte of `scales` holds a 4-bit sub-scale and a 4-bit minimum for 16 weights.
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

/// The low two bits of a code are laid out as in Q2_K, and the third is in `high`. A 6-bit sub-scale is split
/// between `scales_low` (four bits) and `scales_high` (two), and is stored plus 32.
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

/// Unpacks the part that Q4_K and Q5_K share. Each run of 32 code bytes holds two pieces of 32 weights, in
/// its low and high nibbles. Sub-scales and minimums have six bits. Those of pieces 0 to 3 are the low bits
/// of the bytes of `scales[0]` and `scales[1]`. Those of pieces 4 to 7 take four bits from `scales[2]`, and
/// their top two from the spare bits of those same bytes.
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

/// A code has four low bits in `codes` and two in `high`; each run of 64 bytes of `codes` and 32 of `high`
/// holds four pieces of 32 weights. Sub-scales are signed bytes, one for every 16 weights.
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
