#pragma once

// Q2_0, Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0: blocks of 32 or 64 weights on evenly spaced levels, with one scale
// for the block and no sub-scales.

#include "strata/quant/piece.hpp"

namespace strata::detail::formats {

/// Unpacks a `piece` of 32 weights from 16 bytes, whose low nibbles are codes 0 to 15 and whose high nibbles
/// are codes 16 to 31.
template <class Unit>
STRATA_HOST_DEVICE piece nibbles(const Unit* bytes) {
  piece result;
  for (int i = 0; i < 4; ++i) {
    const std::uint32_t word = word_at(bytes, i);
    result.codes[i] = byte_fields(word, 0, 4);
    result.codes[i + 4] = byte_fields(word, 4, 4);
  }
  return result;
}

STRATA_HOST_DEVICE piece with_fifth_bits(piece codes, std::uint32_t bits) {
  for (int i = 0; i < 8; ++i) codes.codes[i] |= spread_bits(bits >> 4 * i) << 4;
  return codes;
}

STRATA_HOST_DEVICE piece centred(piece codes, std::uint32_t offset) {
  for (std::uint32_t& word : codes.codes) word = centred(word, offset);
  return codes;
}

STRATA_HOST_DEVICE piece with_unit_minimums(piece codes) {
  codes.minimums[0] = codes.minimums[1] = 1;
  return codes;
}

/// Two-bit codes for the levels -1 to 2. Each byte holds four consecutive weights, the first in its lowest
/// bits.
struct q2_0 : defaults {
  static constexpr int weights = 64;
  struct block {
    float16 scale;
    std::uint16_t codes[8];
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int index) {
    piece result;
    for (int i = 0; i < 8; ++i) {
      const std::uint32_t byte = bit_field(from.codes[4 * index + i / 2], i % 2 * 8, 8);
      const std::uint32_t pairs = byte | byte << 12;
      result.codes[i] = byte_fields(pairs | pairs << 6, 0, 2);
    }
    return centred(result, 1);
  }
};

struct q4_0 : defaults {
  static constexpr int weights = 32;
  struct block {
    float16 scale;
    std::uint16_t codes[8];
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int /*index*/) {
    return centred(nibbles(from.codes), 8);
  }
};

struct q4_1 : defaults {
  static constexpr int weights = 32;
  static constexpr bool has_minimums = true;
  struct block {
    float16 scale, offset;
    std::uint32_t codes[4];
  };

  STRATA_HOST_DEVICE static float min_scale(const block& from) { return -to_float(from.offset); }
  STRATA_HOST_DEVICE static piece unpack(const block& from, int /*index*/) {
    return with_unit_minimums(nibbles(from.codes));
  }
};

struct q5_0 : defaults {
  static constexpr int weights = 32;
  struct block {
    float16 scale;
    std::uint16_t high[2];
    std::uint16_t codes[8];
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int /*index*/) {
    return centred(with_fifth_bits(nibbles(from.codes), word_at(from.high, 0)), 16);
  }
};

struct q5_1 : defaults {
  static constexpr int weights = 32;
  static constexpr bool has_minimums = true;
  struct block {
    float16 scale, offset;
    std::uint32_t high;
    std::uint32_t codes[4];
  };

  STRATA_HOST_DEVICE static float min_scale(const block& from) { return -to_float(from.offset); }
  STRATA_HOST_DEVICE static piece unpack(const block& from, int /*index*/) {
    return with_unit_minimums(with_fifth_bits(nibbles(from.codes), from.high));
  }
};

struct q8_0 : defaults {
  static constexpr int weights = 32;
  struct block {
    float16 scale;
    std::uint16_t codes[16];
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int /*index*/) {
    piece result;
    for (int i = 0; i < 8; ++i) result.codes[i] = word_at(from.codes, i);
    return result;
  }
};

}  // namespace strata::detail::formats
