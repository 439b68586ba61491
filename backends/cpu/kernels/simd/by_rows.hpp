#pragma once

// An AVX2 path for the codebook formats (IQ1 to IQ3) with only a few inputs. The usual kernel puts one weight
// row in each lane and must gather codebook entries, which in AVX2 costs more than a few inputs' dot
// products. Here a vector holds 32 weights of a single row instead, and the rows' sums are transposed into
// lanes only at the end of a block.

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd/byte_dot.hpp"
#include "cpu/kernels/simd/formats/grids.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// The arguments for the integer dot products of one block of a tile with each input.
template <int Inputs>
struct block_dot_job {
  const input_piece* pieces[Inputs]{};  ///< Each input's first in the block.
  ints* products;
  std::uintptr_t prefetch;  ///< The address from which to prefetch as many bytes as the tile has.
};

/// The decoder that `gemv` uses. By default it is the format's usual one.
template <class Format>
struct decoder_for_few : decoder<Format> {};

#if defined(__AVX2__) && !defined(__AVX512F__)

/// Horizontal sums: lane r of the result is the sum of all lanes of rows[r].
STRATA_INLINE ints sum_each(const native (&rows)[lanes]) {
  const auto four = [&](int first) STRATA_INLINE_LAMBDA {
    return _mm256_hadd_epi32(_mm256_hadd_epi32(rows[first], rows[first + 1]),
                             _mm256_hadd_epi32(rows[first + 2], rows[first + 3]));
  };
  const native low = four(0), high = four(4);
  return ints(_mm256_blend_epi32(low, high, 0xF0)) + ints(_mm256_permute2x128_si256(low, high, 0x21));
}

/// Loads the entries of `table` at index(0), index(1) and so on into one vector. It uses broadcasts and
/// blends, because blends run on more execution ports than inserts do.
STRATA_INLINE native side_by_side(const std::uint64_t* table, auto index) {
  const auto two = [&](int i) STRATA_INLINE_LAMBDA {
    return _mm256_blend_epi32(_mm256_set1_epi64x(load<long long>(table + index(i))),
                              _mm256_set1_epi64x(load<long long>(table + index(i + 1))), 0xCC);
  };
  return _mm256_blend_epi32(two(0), two(2), 0xF0);
}
STRATA_INLINE native side_by_side(const std::uint32_t* table, auto index) {
  const auto two = [&](int i) STRATA_INLINE_LAMBDA {
    return _mm256_blend_epi32(_mm256_set1_epi32(load<int>(table + index(i))),
                              _mm256_set1_epi32(load<int>(table + index(i + 1))), 0xAA);
  };
  return _mm256_blend_epi32(_mm256_blend_epi32(two(0), two(2), 0xCC),
                            _mm256_blend_epi32(two(4), two(6), 0xCC), 0xF0);
}

/// 32 weights of one row, a byte each: their magnitudes, and non-zero bytes that carry their signs, as
/// `_mm256_sign_epi8` needs them.
struct row_piece {
  native magnitudes, signs;
};

/// Looks up 32 weights in the codebook. In `signs`, each weight's byte holds the eight sign bits of its octet
/// (its group of eight weights), from which this picks the weight's own bit.
template <class Entry, int Size>
STRATA_INLINE row_piece weights_of(const ranked_codebook<Entry, Size>& grid, auto index, words signs) {
  const words own_bits = repeated(0x08040201, 0x80402010, 0x08040201, 0x80402010);
  const words carry_to_top = repeated(0x787C7E7F, 0x01406070, 0x787C7E7F, 0x01406070);
  return {side_by_side(grid.entries, index), native((signs & own_bits) + carry_to_top)};
}

/// IQ1's codebook expanded to one signed byte for each weight (-8, 0 or 8), before the +-1 offset is added.
struct iq1_base_entries {
  alignas(64) std::uint64_t entries[codebooks::iq1::size]{};

  constexpr iq1_base_entries() {
    for (int index = 0; index < codebooks::iq1::size; ++index) {
      for (int j = 0; j < 8; ++j) {
        const std::uint64_t level = codebooks::iq1_on_host[index] >> (j % 4 * 8 + j / 4 * 4) & 3;
        entries[index] |= ((8 * level - 8) & 0xFF) << 8 * j;
      }
    }
  }
};
inline constexpr iq1_base_entries iq1_base;

STRATA_INLINE row_piece weights_of(iq1_codebook /*grid*/, auto index, words signs) {
  const native weights = _mm256_add_epi8(side_by_side(iq1_base.entries, index), native(signs | each_byte));
  return {_mm256_abs_epi8(weights), weights};
}

/// One block of each row of a tile, stored so that scalar loads can fetch a row's codebook indices, signs and
/// scales.
template <class Format>
class block_by_rows {
 public:
  template <int Words>
  STRATA_INLINE void set(int piece, const coded_piece<Words>& from) {
    STRATA_UNROLL
    for (int word = 0; word < Words; ++word) {
      const field<2> pairs = pair_bytes(from.low[word], from.high[word]);
      store(indices_[piece][2 * word], has_high_bits ? pairs[0] : from.low[word]);
      if constexpr (has_high_bits) store(indices_[piece][2 * word + 1], pairs[1]);
    }
    store(signs_[piece], from.signs);
    store(scales_[piece], (from.scales[0] | from.scales[Format::has_split_scales] << 16) * 2 + 0x00010001);
  }

  template <int Inputs>
  [[gnu::noinline]] void multiply(block_dot_job<Inputs> job) const {
    constexpr int band = Inputs == 3 ? 2 : lanes / Inputs;  // Rows per pass: their sums fit in registers.
    native rows[Inputs][lanes];
    for (int first = 0; first < lanes; first += band) {
      ints sums[Inputs][band]{};
      for (int piece = 0; piece < pieces; ++piece) {
        prefetch_next<ceil_div(tile<Format>::block_bytes * band, pieces)>(job.prefetch);
        native values[Inputs];
        STRATA_UNROLL
        for (int i = 0; i < Inputs; ++i) values[i] = load<native>(job.pieces[i][piece].codes);
        STRATA_UNROLL
        for (int row = 0; row < band; ++row) {
          const auto [magnitudes, signs] = weights(piece, first + row);
          const native scale = scales(piece, first + row);
          STRATA_UNROLL
          for (int i = 0; i < Inputs; ++i) {
            const native pairs = _mm256_maddubs_epi16(magnitudes, _mm256_sign_epi8(values[i], signs));
            sums[i][row] = pin_in_register(sums[i][row] + ints(_mm256_madd_epi16(pairs, scale)));
          }
        }
      }
      STRATA_UNROLL
      for (int i = 0; i < Inputs * band; ++i)
        rows[i / band][first + i % band] = native(sums[i / band][i % band]);
    }
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i) job.products[i] = sum_each(rows[i]);
  }

 private:
  static constexpr int pieces = 8;
  static constexpr bool has_high_bits = Format::codebook_size > 256;

  STRATA_INLINE row_piece weights(int piece, int row) const {
    const auto index = [&](int i) STRATA_INLINE_LAMBDA {
      const auto* four = indices_[piece] + i / 4 * 2;
      return has_high_bits ? load<std::uint16_t>(four[i % 2][row] + (i & 2)) : four[0][row][i % 4];
    };
    const words octet_of_weight = words{0, 0, 1, 1, 2, 2, 3, 3} * each_byte;
    return weights_of(decoder<Format>::grid, index,
                      shuffle_bytes(words(splat(signs_[piece][row])), octet_of_weight));
  }

  /// Returns a row's sub-scales for one piece, as a 16-bit value for each pair of weights.
  STRATA_INLINE native scales(int piece, int row) const {
    const auto both = words(splat(scales_[piece][row]));
    const words own_half = words{0, 0, 0, 0, 2, 2, 2, 2} * each_byte + 0x01000100;
    return native(Format::has_split_scales ? shuffle_bytes(both, own_half) : both);
  }

  /// The codebook indices. Every four of them take two vectors: the 16-bit indices that `pair_bytes` makes
  /// or, if the codebook has at most 256 entries, just the low bytes in the first vector.
  alignas(32) std::uint8_t indices_[pieces][4][lanes][4];
  std::int32_t signs_[pieces][lanes], scales_[pieces][lanes];
};

template <class Format>
  requires(Format::codebook_size > 0)
struct decoder_for_few<Format> {
  STRATA_INLINE static void run(tile<Format> from, auto& sums) {
    block_by_rows<Format> block;
    const floats scale = decoder<Format>::read(
        from, [&](int piece, const auto& coded) STRATA_INLINE_LAMBDA { block.set(piece, coded); });
    block.multiply(sums.next_block());
    sums.end_block(scale);
  }
};

#endif

}  // namespace strata::detail::cpu::STRATA_SIMD
