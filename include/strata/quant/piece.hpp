#pragma once

// The `piece`, a common unpacked form of 32 weights that lets one kernel serve every quantised format, and
// the bit tricks that the formats use to unpack four codes at a time in a 32-bit word.

#include <cstdint>

#include "strata/core/half.hpp"

namespace strata::detail {

inline constexpr int piece_weights = 32;

/// 32 consecutive weights of a block, unpacked to int8 codes and integer sub-scales. Weight i equals
///   scale(block) * scales[i / 16] * code(i) - min_scale(block) * minimums[i / 16].
struct piece {
  std::uint32_t codes[8];  ///< Signed bytes, four to a word, the first in the lowest bits.
  int scales[2] = {1, 1};
  int minimums[2] = {0, 0};

  STRATA_HOST_DEVICE int code(int i) const { return static_cast<std::int8_t>(codes[i / 4] >> (i % 4 * 8)); }
};

namespace formats {

/// The base of every format's trait (see quant/traits.hpp). A format overrides the members in which it
/// differs.
struct defaults {
  static constexpr bool has_minimums = false;
  /// Whether a block has integer sub-scales. If not, `piece::scales` are 1.
  static constexpr bool has_sub_scales = false;
  /// Whether the two halves of a 32-weight `piece` can have different scales or minimums.
  static constexpr bool has_split_scales = false;
  /// The type in which a block's dot products times their sub-scales are summed: I of quant/arithmetic.hpp.
  using block_sum = int;

  using codebook_entry = std::uint32_t;
  static constexpr int codebook_size = 0;
  STRATA_HOST_DEVICE static const codebook_entry* codebook() { return nullptr; }

  template <class Block>
  STRATA_HOST_DEVICE static float scale(const Block& from) {
    return to_float(from.scale);
  }
  template <class Block>
  STRATA_HOST_DEVICE static float min_scale(const Block& /*from*/) {
    return 0;
  }
};

inline constexpr std::uint32_t each_byte = 0x01010101;

/// Reads the `index`-th little-endian 32-bit word of a block's array. Each array is declared with the widest
/// element type that the block's alignment allows, so these overloads never make a misaligned load.
STRATA_HOST_DEVICE std::uint32_t word_at(const std::uint32_t* field, int index) { return field[index]; }
STRATA_HOST_DEVICE std::uint32_t word_at(const std::uint16_t* field, int index) {
  return field[2 * index] | std::uint32_t{field[2 * index + 1]} << 16;
}
STRATA_HOST_DEVICE std::uint32_t word_at(const std::uint8_t* field, int index) {
  const std::uint8_t* bytes = field + 4 * index;
  return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | std::uint32_t{bytes[3]} << 24;
}

STRATA_HOST_DEVICE std::uint32_t bit_field(std::uint32_t word, int first, int count) {
  return word >> first & ((1U << count) - 1);
}

/// Extracts `count` bits, starting at bit `first`, from each of the word's four bytes.
STRATA_HOST_DEVICE std::uint32_t byte_fields(std::uint32_t word, int first, int count) {
  return word >> first & ((1U << count) - 1) * each_byte;
}

/// Subtracts `offset` from each of four bytes, which must be below 128, and returns four signed bytes.
STRATA_HOST_DEVICE std::uint32_t centred(std::uint32_t bytes, std::uint32_t offset) {
  return (bytes + (0x80 - offset) * each_byte) ^ 0x80 * each_byte;
}

/// Moves each of the four lowest bits into a byte of its own: bit i becomes byte i, 0 or 1.
STRATA_HOST_DEVICE std::uint32_t spread_bits(std::uint32_t bits) {
  return (bits & 0xF) * 0x00204081 & each_byte;
}

/// Negates byte i of `magnitudes` if bit i of `signs` is set. All four bytes must be above zero.
STRATA_HOST_DEVICE std::uint32_t with_signs(std::uint32_t magnitudes, std::uint32_t signs) {
  const std::uint32_t negative = spread_bits(signs);
  return (magnitudes ^ negative * 0xFF) + negative;
}

/// Some i-quants store only seven of eight sign bits. This adds the eighth, which makes the number of
/// negative weights even.
STRATA_HOST_DEVICE std::uint32_t with_parity(std::uint32_t signs) {
#ifdef __CUDA_ARCH__
  return signs | __popc(signs) << 7;
#else
  return signs | 0x6996U >> ((signs ^ signs >> 4) & 0xF) << 7;
#endif
}

/// A byte shuffle, like CUDA's __byte_perm: nibble i of `choices` (0 to 7) selects byte i of the result from
/// the eight bytes of `low` and `high`.
STRATA_HOST_DEVICE std::uint32_t choose_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t choices) {
#ifdef __CUDA_ARCH__
  return __byte_perm(low, high, choices);
#else
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  std::uint32_t result = 0;
  for (int i = 0; i < 4; ++i)
    result |= static_cast<std::uint32_t>(bytes >> bit_field(choices, 4 * i, 3) * 8 & 0xFF) << 8 * i;
  return result;
#endif
}

}  // namespace formats
}  // namespace strata::detail
