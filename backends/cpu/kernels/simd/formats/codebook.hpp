#pragma once

// Codebook look-ups for the IQ formats. `find(low, high)` takes four indices for each row: the bytes of `low`
// are their low eight bits, and the bytes of `high` their remaining bits. It returns a function that maps i
// to the codebook entry for the i-th index.
//
// An octet (eight consecutive weights) is held as one 32-bit word of nibbles, with weight j in nibble j / 4
// of byte j % 4. A nibble's low bits are the rank of the weight's magnitude and its top bit is the sign, so
// one byte shuffle converts nibbles to the codes that `byte_dot` multiplies.

#include "cpu/kernels/simd/tile.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// 32 weights of each row, before the codebook look-up. Their indices take one word in each of `low` and
/// `high`, or two words if a codebook entry covers four weights rather than eight.
template <int Words>
struct coded_piece {
  words low[Words], high[Words];
  words signs;      ///< A bit for each weight.
  words scales[2];  ///< Raw sub-scales. The second is for the last 16 weights, if the format has one per 16.
};

/// Combines the bytes of `lower` and `upper` into 16-bit values, with `upper`'s byte on top. The first result
/// holds the values for bytes 0 and 2 of each word, and the second those for bytes 1 and 3.
STRATA_INLINE field<2> pair_bytes(words lower, words upper) {
  constexpr std::uint32_t even = 0x00FF00FF;
  return {{(lower & even) | (upper << 8 & ~even), (lower >> 8 & even) | (upper & ~even)}};
}

/// Returns table[index] for each lane. AVX2 CPUs without AVX-VNNI use scalar loads, because the microcode
/// mitigation for the Downfall vulnerability makes their gather instruction several times slower.
STRATA_INLINE words gather(const std::uint32_t* table, words indices) {
#if defined(__AVX512F__)
  return words(_mm512_mask_i32gather_epi32(native{}, 0xFFFF, native(indices), table, 4));
#elif defined(__AVXVNNI__)
  return words(_mm256_i32gather_epi32(reinterpret_cast<const int*>(table), native(indices), 4));
#else
  std::uint32_t at[lanes];
  store(at, indices);
  asm("" : "+m"(at));  // Forces the indices through memory. Extracting them from the register is slower.
#ifdef __AVX2__
  return words{table[at[0]], table[at[1]], table[at[2]], table[at[3]],
               table[at[4]], table[at[5]], table[at[6]], table[at[7]]};
#else
  return words{table[at[0]], table[at[1]], table[at[2]], table[at[3]]};
#endif
#endif
}

template <int Size>
STRATA_INLINE auto gather_four(const std::uint32_t (&table)[Size], words low, words high) {
  return [&table, low, pairs = pair_bytes(low, high)](int i) STRATA_INLINE_LAMBDA {
    return gather(table, Size <= 256 ? bit_field(low, 8 * i, 8) : bit_field(pairs[i % 2], i / 2 * 16, 16));
  };
}

#ifdef __AVX512VBMI__
/// Looks up one byte of `table` for each index, without a gather. One VBMI shuffle covers 64 entries, and the
/// higher index bits select among several shuffles.
template <int Size>
STRATA_INLINE native shuffle_table(const std::uint8_t* table, words low, words high) {
  if constexpr (Size == 64) {
    return _mm512_permutexvar_epi8(native(low), load<native>(table));
  } else {
    constexpr int half = Size / 2;
    const auto bit = _mm512_set1_epi8(static_cast<char>(half < 256 ? half : half >> 8));
    return _mm512_mask_mov_epi8(shuffle_table<half>(table, low, high),
                                _mm512_test_epi8_mask(native(half < 256 ? low : high), bit),
                                shuffle_table<half>(table + half, low, high));
  }
}
#endif

/// A codebook rearranged for SIMD look-up. `octets` holds each entry as nibbles that rank its magnitudes,
/// without signs, and `levels` maps a nibble to its biased code. An `Entry` of four weights fills only the
/// low nibbles.
template <class Entry, int Size>
struct ranked_codebook {
  /// A rank takes two bits in a codebook with eight weights per entry, and three bits in one with four.
  static constexpr std::uint32_t odd_shift = sizeof(Entry) == 8 ? 2 : 4;

  alignas(64) std::uint32_t octets[Size]{};
  /// `octets` packed into two bytes per entry, for VBMI shuffles. Each odd byte of an octet is shifted up by
  /// `odd_shift` bits, into the unused bits of the byte before it.
  alignas(64) std::uint8_t planes[2][Size]{};
  formats::level_table levels{};
  const Entry* entries;

  /// The rank of a magnitude is `magnitude >> shift`, which must be distinct for each magnitude in the
  /// codebook.
  constexpr ranked_codebook(const Entry (&table)[Size], int shift, int bias) : entries(table) {
    for (int index = 0; index < Size; ++index) {
      for (unsigned j = 0; j < sizeof(Entry); ++j) {
        const std::uint32_t magnitude = entries[index] >> 8 * j & 0xFF, rank = magnitude >> shift;
        octets[index] |= rank << (j % 4 * 8 + j / 4 * 4);
        planes[j % 4 / 2][index] |= rank << (j % 2 * odd_shift + j / 4 * 4);
        levels.words[rank / 4] |= (bias + magnitude) << rank % 4 * 8;
        levels.words[rank / 4 + 2] |= (bias - magnitude) << rank % 4 * 8;
      }
    }
  }

  STRATA_INLINE auto find(words low, words high) const {
#ifdef __AVX512VBMI__
    const field<2> pairs = pair_bytes(words(shuffle_table<Size>(planes[0], low, high)),
                                      words(shuffle_table<Size>(planes[1], low, high)));
    return [pairs](int i) STRATA_INLINE_LAMBDA {
      constexpr std::uint32_t starts = odd_shift << 8 | 8 << 16 | (8 + odd_shift) << 24;
      constexpr std::uint32_t next_word = starts + 32 * each_byte;
      const words first_bits = repeated(starts, next_word, starts, next_word) + i / 2 * 16 * each_byte;
      return words(_mm512_multishift_epi64_epi8(native(first_bits), native(pairs[i % 2]))) &
             (sizeof(Entry) == 8 ? 0x33 : 0x07) * each_byte;
    };
#else
    return gather_four(octets, low, high);
#endif
  }
};

/// IQ1's codebook, which is already stored as octets. Here the sign bit does not negate a weight: it says
/// whether IQ1's offset is subtracted or added, and it is the same for all eight weights of an octet.
struct iq1_codebook {
  static constexpr int bias = 9;
  static constexpr formats::level_table levels{{0x00120A02, 0, 0x00100800, 0}};

  STRATA_INLINE static auto find(words low, words high) {
    return gather_four(codebooks::iq1_on_host, low, high);
  }
};

template <class Format, int Words>
STRATA_INLINE void add_octets(const coded_piece<Words>& piece, auto& sums) {
  constexpr auto& grid = decoder<Format>::grid;
  const auto first = grid.find(piece.low[0], piece.high[0]),
             last = Words == 1 ? first : grid.find(piece.low[Words - 1], piece.high[Words - 1]);
  words octets[4];
  STRATA_UNROLL
  for (int i = 0; i < 4; ++i) {
    const auto& entry = i < 2 ? first : last;
    octets[i] =
        (Words == 1 ? entry(i) : entry(i % 2 * 2) | entry(i % 2 * 2 + 1) << 4) | spread_byte(piece.signs, i);
  }
  STRATA_UNROLL
  for (int start = 0; start < 4; start += span_of<Format> / 8) {
    const auto code = [&](int i) STRATA_INLINE_LAMBDA {
      return look_up(grid.levels, byte_fields(octets[start + i / 2], i % 2 * 4, 4));
    };
    sums.add_span(code, ints(piece.scales[start / 2]) * 2 + 1);
  }
}

}  // namespace strata::detail::cpu::STRATA_SIMD
