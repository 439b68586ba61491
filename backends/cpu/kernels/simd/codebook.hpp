#pragma once

// Looks up codebooks. `find` takes four indices for each row: the bytes of `low` are their first eight bits,
// and the bytes of `high` the rest. The result is a function from i to the i-th entry.
//
// Eight weights, an octet, travel as one word of nibbles: weight j in nibble j / 4 of byte j % 4. A nibble's
// low bits rank the magnitude and its top bit is the sign, so one byte shuffle turns it into a code.

#include "cpu/kernels/simd/tile.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// 32 weights of each row. Their entries' indices take one word, or two if an entry is of four weights.
template <int Words>
struct coded_piece {
  words low[Words], high[Words];
  words signs;      ///< A bit for each weight.
  words scales[2];  ///< As stored. The second is for the last 16 weights, in formats that split them.
};

/// The first and third bytes of each word, and the second and fourth, each with its partner above it.
STRATA_INLINE field<2> pair_bytes(words lower, words upper) {
  constexpr std::uint32_t even = 0x00FF00FF;
  return {{(lower & even) | (upper << 8 & ~even), (lower >> 8 & even) | (upper & ~even)}};
}

/// AVX2 processors without AVX-VNNI do better with plain loads than with their gather, which microcode
/// against Downfall slows severalfold.
STRATA_INLINE words gather(const std::uint32_t* table, words indices) {
#if defined(__AVX512F__)
  return words(_mm512_mask_i32gather_epi32(native{}, 0xFFFF, native(indices), table, 4));
#elif defined(__AVXVNNI__)
  return words(_mm256_i32gather_epi32(reinterpret_cast<const int*>(table), native(indices), 4));
#else
  std::uint32_t at[lanes];
  store(at, indices);
  asm("" : "+m"(at));  // Or the compiler extracts them from the register, which is slower.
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
/// A byte of `table` for each index. One shuffle covers 64 of them, and the further bits choose a shuffle.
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

/// A codebook as octets without signs, and what their nibbles stand for. An `Entry` of four weights fills
/// only the low nibbles.
template <class Entry, int Size>
struct ranked_codebook {
  /// Eight weights have ranks of two bits, and four have three.
  static constexpr std::uint32_t odd_shift = sizeof(Entry) == 8 ? 2 : 4;

  alignas(64) std::uint32_t octets[Size]{};
  /// The octets at half the size: each odd byte lies in the gaps of the one before, `odd_shift` bits up.
  alignas(64) std::uint8_t planes[2][Size]{};
  formats::level_table levels{};
  const Entry* entries;

  /// A magnitude's rank is its bits from `shift` up, which tell apart all that the codebook uses.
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

/// IQ1's codebook is stored as octets. Here a sign moves the weight down, not up, and an octet's are all
/// alike.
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
