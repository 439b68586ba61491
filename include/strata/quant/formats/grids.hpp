#pragma once

// The i-quants IQ1, IQ2 and IQ3. A block has 256 weights, and stores indices into a codebook (ggml's "grid")
// whose entries hold four or eight weights. `unpack` takes the codebook as the argument `grid`, so that a
// kernel may pass a copy in faster memory.

#include "strata/quant/codebooks/iq1.hpp"
#include "strata/quant/codebooks/iq2.hpp"
#include "strata/quant/codebooks/iq3.hpp"
#include "strata/quant/piece.hpp"

namespace strata::detail::formats {

/// The base of the codebook formats. A stored sub-scale s means the odd multiplier 2s + 1, in units of the
/// block's scale divided by `Divisor`. Folding the divisor into `scale` keeps the sub-scales integers, as
/// `piece` (quant/piece.hpp) requires.
template <class Codebook, int Divisor>
struct grid_format : defaults {
  static constexpr int weights = 256;
  static constexpr bool has_sub_scales = true;
  static constexpr float step = 1.0F / Divisor;

  using codebook_entry = typename Codebook::entry;
  static constexpr int codebook_size = Codebook::size;
  STRATA_HOST_DEVICE static const codebook_entry* codebook() { return Codebook::entries(); }

  template <class Block>
  STRATA_HOST_DEVICE static float scale(const Block& from) {
    return to_float(from.scale) * step;
  }
};

STRATA_HOST_DEVICE void set_odd_scales(piece& to, std::uint32_t first, std::uint32_t second) {
  to.scales[0] = 2 * first + 1;
  to.scales[1] = 2 * second + 1;
}

/// Sets one octet (eight consecutive codes) of a `piece` (32 unpacked weights) from eight magnitudes and
/// eight sign bits.
STRATA_HOST_DEVICE void set_signed(piece& to, int octet, std::uint32_t low, std::uint32_t high,
                                   std::uint32_t signs) {
  to.codes[2 * octet] = with_signs(low, signs);
  to.codes[2 * octet + 1] = with_signs(high, signs >> 4);
}
STRATA_HOST_DEVICE void set_signed(piece& to, int octet, std::uint64_t magnitudes, std::uint32_t signs) {
  set_signed(to, octet, static_cast<std::uint32_t>(magnitudes), static_cast<std::uint32_t>(magnitudes >> 32),
             signs);
}

/// Sets eight consecutive codes of a `piece` (32 unpacked weights) for the IQ1 formats. Each weight is the
/// codebook entry's -1, 0 or 1, plus 1/8, or minus 1/8 if `down` is 1. The codes are 8 times that, so that
/// they are integers.
STRATA_HOST_DEVICE void set_moved(piece& to, int octet, std::uint32_t entry, std::uint32_t down) {
  for (int half = 0; half < 2; ++half)
    to.codes[2 * octet + half] = centred(byte_fields(entry, 4 * half, 2) << 3, 7 + 2 * down);
}

/// Each piece of 32 weights is stored as two 32-bit words: four 8-bit codebook indices, then four groups of
/// seven sign bits and a 4-bit sub-scale.
struct iq2_xxs : grid_format<codebooks::iq2_xxs, 8> {
  struct block {
    float16 scale;
    std::uint16_t codes[32];
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int index,
                                         const codebook_entry* grid = codebook()) {
    const std::uint32_t entries = word_at(from.codes, 2 * index), signs = word_at(from.codes, 2 * index + 1);
    piece result;
    for (int i = 0; i < 4; ++i)
      set_signed(result, i, grid[bit_field(entries, 8 * i, 8)], with_parity(bit_field(signs, 7 * i, 7)));
    set_odd_scales(result, signs >> 28, signs >> 28);
    return result;
  }
};

/// Each 16-bit element of `codes` covers eight weights: a 9-bit codebook index and seven sign bits.
struct iq2_xs : grid_format<codebooks::iq2_xs, 8> {
  static constexpr bool has_split_scales = true;
  struct block {
    float16 scale;
    std::uint16_t codes[32];
    std::uint8_t scales[8];
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int index,
                                         const codebook_entry* grid = codebook()) {
    piece result;
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t code = from.codes[4 * index + i];
      set_signed(result, i, grid[code & 0x1FF], with_parity(code >> 9));
    }
    set_odd_scales(result, from.scales[index] & 0xF, from.scales[index] >> 4);
    return result;
  }
};

/// A 10-bit codebook index is one byte of `codes` and two bits of `high`. All eight sign bits are stored.
struct iq2_s : grid_format<codebooks::iq2_s, 8> {
  static constexpr bool has_split_scales = true;
  struct block {
    float16 scale;
    std::uint16_t codes[16];
    std::uint16_t signs[16];
    std::uint8_t high[8];
    std::uint8_t scales[8];
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int index,
                                         const codebook_entry* grid = codebook()) {
    const std::uint32_t entries = word_at(from.codes, index), signs = word_at(from.signs, index);
    piece result;
    for (int i = 0; i < 4; ++i)
      set_signed(result, i, grid[bit_field(entries, 8 * i, 8) | bit_field(from.high[index], 2 * i, 2) << 8],
                 signs >> 8 * i);
    set_odd_scales(result, from.scales[index] & 0xF, from.scales[index] >> 4);
    return result;
  }
};

/// Each byte of `codes` indexes a codebook entry of four weights. Each 32 weights have a 32-bit word of
/// `signs`, which is laid out as in IQ2_XXS: four groups of seven sign bits and a 4-bit sub-scale.
struct iq3_xxs : grid_format<codebooks::iq3_xxs, 4> {
  struct block {
    float16 scale;
    std::uint16_t codes[32];
    std::uint16_t signs[16];
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int index,
                                         const codebook_entry* grid = codebook()) {
    const std::uint32_t signs = word_at(from.signs, index);
    piece result;
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t pair = from.codes[4 * index + i];
      set_signed(result, i, grid[pair & 0xFF], grid[pair >> 8], with_parity(bit_field(signs, 7 * i, 7)));
    }
    set_odd_scales(result, signs >> 28, signs >> 28);
    return result;
  }
};

/// A 9-bit index, one byte of `codes` and one bit of `high`, selects a codebook entry of four weights.
struct iq3_s : grid_format<codebooks::iq3_s, 1> {
  struct block {
    float16 scale;
    std::uint16_t codes[32];
    std::uint8_t high[8];
    std::uint16_t signs[16];
    std::uint8_t scales[4];
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int index,
                                         const codebook_entry* grid = codebook()) {
    const std::uint32_t signs = word_at(from.signs, index), high = from.high[index];
    piece result;
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t pair = from.codes[4 * index + i];
      set_signed(result, i, grid[(pair & 0xFF) | bit_field(high, 2 * i, 1) << 8],
                 grid[pair >> 8 | bit_field(high, 2 * i + 1, 1) << 8], signs >> 8 * i);
    }
    const std::uint32_t scale = bit_field(from.scales[index / 2], index % 2 * 4, 4);
    set_odd_scales(result, scale, scale);
    return result;
  }
};

/// A codebook index has 11 bits, of which the low eight are in `codes`. Each 32 weights have an element of
/// `high`, which holds the top three bits of their four indices, a 3-bit sub-scale, and the sign of the 1/8
/// that IQ1 adds to every weight.
struct iq1_s : grid_format<codebooks::iq1, 8> {
  struct block {
    float16 scale;
    std::uint16_t codes[16];
    std::uint16_t high[8];
  };

  STRATA_HOST_DEVICE static piece unpack(const block& from, int index,
                                         const codebook_entry* grid = codebook()) {
    const std::uint32_t entries = word_at(from.codes, index), high = from.high[index];
    piece result;
    for (int i = 0; i < 4; ++i)
      set_moved(result, i, grid[bit_field(entries, 8 * i, 8) | bit_field(high, 3 * i, 3) << 8], high >> 15);
    set_odd_scales(result, bit_field(high, 12, 3), bit_field(high, 12, 3));
    return result;
  }
};

/// Each codebook index has a nibble of `high`: its top three bits and the sign of the 1/8 that IQ1 adds to
/// every weight. Each element of `scales` holds four 3-bit sub-scales, and in its top nibble a quarter of the
/// block's fp16 scale.
struct iq1_m : grid_format<codebooks::iq1, 8> {
  static constexpr bool has_split_scales = true;
  struct block {
    std::uint32_t codes[8];
    std::uint16_t high[8];
    std::uint16_t scales[4];
  };

  STRATA_HOST_DEVICE static float scale(const block& from) {
    std::uint32_t bits = 0;
    for (int i = 0; i < 4; ++i) bits |= bit_field(from.scales[i], 12, 4) << 4 * i;
    return to_float(float16{static_cast<std::uint16_t>(bits)}) * step;
  }
  STRATA_HOST_DEVICE static piece unpack(const block& from, int index,
                                         const codebook_entry* grid = codebook()) {
    const std::uint32_t entries = from.codes[index], high = from.high[index];
    piece result;
    for (int i = 0; i < 4; ++i)
      set_moved(result, i, grid[bit_field(entries, 8 * i, 8) | bit_field(high, 4 * i, 3) << 8],
                bit_field(high, 4 * i + 3, 1));
    const std::uint32_t scales = from.scales[index / 2] >> index % 2 * 6;
    set_odd_scales(result, bit_field(scales, 0, 3), bit_field(scales, 3, 3));
    return result;
  }
};

}  // namespace strata::detail::formats
