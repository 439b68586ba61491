#pragma once

// `octets_of` (see octets.hpp) for the IQ1, IQ2 and IQ3 formats, whose codes index a codebook (ggml's
// "grid"). An octet is one or two codebook entries.

#include "gpu/decode/octets.hpp"

namespace strata::detail::gpu::decode {

STRATA_DEVICE std::uint32_t byte_at(const void* field, int index) {
  return static_cast<const std::uint8_t*>(field)[index];
}

template <class Entry>
STRATA_DEVICE Entry entry_at(const void* codebook, std::uint32_t index) {
  return static_cast<const Entry*>(codebook)[index];
}

/// Expands the low eight bits of `signs` to eight bytes: 0xFF where the bit is set, and 0 elsewhere.
STRATA_DEVICE uint2 sign_masks(std::uint32_t signs) {
  return {byte_or_sign_perm((signs & 0x0F) * 0x10204080U, 0, 0xBA98),
          byte_or_sign_perm((signs & 0xF0) * 0x01020408U, 0, 0xBA98)};
}

/// Negates the bytes whose bit is set in `signs`, by inverting them and adding one. No magnitude is zero, so
/// nothing carries. `inverse` is 1 / 0xFF modulo 2^32, which turns each 0xFF of a mask into 1.
STRATA_DEVICE uint2 signed_octet(uint2 magnitudes, std::uint32_t signs) {
  constexpr std::uint32_t inverse = 0xFEFEFEFFU;
  const uint2 masks = sign_masks(signs);
  return {(magnitudes.x ^ masks.x) + masks.x * inverse, (magnitudes.y ^ masks.y) + masks.y * inverse};
}

STRATA_DEVICE std::uint32_t even_signs(std::uint32_t word, int first) {
  return formats::with_parity(bit_field(word, first, 7));
}

/// Returns the sub-scale 2s + 1, where s is the `nibble`-th four bits of `word`.
STRATA_DEVICE int odd_scale(std::uint32_t word, int nibble) {
  return dot4(byte_fields(word, nibble % 2 * 4, 4), 2U << 8 * (nibble / 2), 1);
}

/// The same for an array of bytes, which must start at an even address.
STRATA_DEVICE int odd_scale(const std::uint8_t* field, int nibble) {
  return odd_scale(word_at(reinterpret_cast<const std::uint16_t*>(field), nibble / 8), nibble % 8);
}

STRATA_DEVICE uint2 moved_octet(std::uint32_t entry, std::uint32_t down) {
  piece result;
  formats::set_moved(result, 0, entry, down);
  return {result.codes[0], result.codes[1]};
}

using grid_layout = octet_layout<code_order::adjacent>;

template <>
struct octets_of<formats::iq2_xxs> : grid_layout {
  STRATA_DEVICE static uint2 octet(const formats::iq2_xxs::block& from, int index, int t, const void* grid) {
    return signed_octet(entry_at<uint2>(grid, byte_at(from.codes, 8 * index + t)),
                        even_signs(word_at(from.codes, 2 * index + 1), 7 * t));
  }
};

template <>
struct octets_of<formats::iq2_xs> : grid_layout {
  STRATA_DEVICE static uint2 octet(const formats::iq2_xs::block& from, int index, int t, const void* grid) {
    const std::uint32_t code = from.codes[4 * index + t];
    return signed_octet(entry_at<uint2>(grid, code & 0x1FF), even_signs(code, 9));
  }
  STRATA_DEVICE static int sub_scale(const formats::iq2_xs::block& from, int index, int half) {
    return odd_scale(from.scales, 2 * index + half);
  }
};

/// Lane t's two bits of `high` for each of four consecutive pieces, among them piece `index`, one per byte.
STRATA_DEVICE std::uint32_t own_pairs(const std::uint8_t* high, int index, int t) {
  return byte_fields(word_at(reinterpret_cast<const std::uint16_t*>(high), index / 4), 2 * t, 2);
}

/// Builds a codebook index: its low byte is byte `byte` of `low`, and its next is byte `index` of `high`. The
/// bytes of `high` must be under 128.
STRATA_DEVICE std::uint32_t joined(std::uint32_t low, int byte, std::uint32_t high, int index) {
  return byte_or_sign_perm(low, high, 0xCC40 + byte + 0x10 * index);
}

template <>
struct octets_of<formats::iq2_s> : grid_layout {
  STRATA_DEVICE static uint2 octet(const formats::iq2_s::block& from, int index, int t, const void* grid) {
    const std::uint32_t entry =
        joined(byte_at(from.codes, 4 * index + t), 0, own_pairs(from.high, index, t), index % 4);
    return signed_octet(entry_at<uint2>(grid, entry), byte_at(from.signs, 4 * index + t));
  }
  STRATA_DEVICE static int sub_scale(const formats::iq2_s::block& from, int index, int half) {
    return odd_scale(from.scales, 2 * index + half);
  }
};

template <>
struct octets_of<formats::iq3_xxs> : grid_layout {
  STRATA_DEVICE static uint2 octet(const formats::iq3_xxs::block& from, int index, int t, const void* grid) {
    const std::uint32_t pair = from.codes[4 * index + t];
    return signed_octet(
        {entry_at<std::uint32_t>(grid, pair & 0xFF), entry_at<std::uint32_t>(grid, pair >> 8)},
        even_signs(word_at(from.signs, index), 7 * t));
  }
};

/// IQ3_S magnitudes are odd, so inverting all bits but the lowest negates them.
template <>
struct octets_of<formats::iq3_s> : grid_layout {
  STRATA_DEVICE static uint2 octet(const formats::iq3_s::block& from, int index, int t, const void* grid) {
    const std::uint32_t pair = from.codes[4 * index + t], high = own_pairs(from.high, index, t);
    const uint2 masks = sign_masks(byte_at(from.signs, 4 * index + t));
    const auto four = [&](int i, std::uint32_t mask) {
      return entry_at<std::uint32_t>(grid, joined(pair, i, byte_fields(high, i, 1), index % 4)) ^
             (mask & 0xFEFEFEFEU);
    };
    return {four(0, masks.x), four(1, masks.y)};
  }
  STRATA_DEVICE static int sub_scale(const formats::iq3_s::block& from, int index, int) {
    return odd_scale(from.scales, index);
  }
};

template <>
struct octets_of<formats::iq1_s> : grid_layout {
  STRATA_DEVICE static uint2 octet(const formats::iq1_s::block& from, int index, int t, const void* grid) {
    const std::uint32_t high = from.high[index];
    const std::uint32_t entry = byte_at(from.codes, 4 * index + t) | bit_field(high, 3 * t, 3) << 8;
    return moved_octet(entry_at<std::uint32_t>(grid, entry), high >> 15);
  }
};

template <>
struct octets_of<formats::iq1_m> : grid_layout {
  STRATA_DEVICE static uint2 octet(const formats::iq1_m::block& from, int index, int t, const void* grid) {
    const std::uint32_t high = from.high[index] >> 4 * t;
    const std::uint32_t entry = byte_at(from.codes, 4 * index + t) | (high & 7) << 8;
    return moved_octet(entry_at<std::uint32_t>(grid, entry), bit_field(high, 3, 1));
  }
};

}  // namespace strata::detail::gpu::decode
