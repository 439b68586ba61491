#pragma once

// Small blocks of evenly spaced levels.

#include "strata/quant/piece.hpp"

namespace strata::detail::formats {

/// 16 bytes whose low nibbles are the first 16 codes, and whose high nibbles are the rest.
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

/// Levels -1 to 2, four to a byte in plain order.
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
