#pragma once

// In AVX2, gathering a codebook's entries into lanes costs more than a few inputs' products do. So there a
// vector holds a piece of one row, and the rows' sums become lanes only at the end of a block.

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd/byte_dot.hpp"
#include "cpu/kernels/simd/grids.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// Asks for a whole block's integer products with each input.
struct block_dot_job {
  const std::byte* const* inputs;
  int count;
  std::size_t first_piece;
  ints* products;
  std::uintptr_t prefetch;  ///< As many bytes as the tile has are to be fetched from here.
};

/// The decoder that is quickest on up to `most_inputs`.
template <class Format>
struct decoder_for_few : decoder<Format> {
  static constexpr int most_inputs = 1;
};

#if defined(__AVX2__) && !defined(__AVX512F__)

/// Lane r becomes the sum of the lanes of rows[r].
STRATA_INLINE ints sum_each(const native (&rows)[lanes]) {
  const auto four = [&](int first) STRATA_INLINE_LAMBDA {
    return _mm256_hadd_epi32(_mm256_hadd_epi32(rows[first], rows[first + 1]),
                             _mm256_hadd_epi32(rows[first + 2], rows[first + 3]));
  };
  const native low = four(0), high = four(4);
  return ints(_mm256_blend_epi32(low, high, 0xF0)) + ints(_mm256_permute2x128_si256(low, high, 0x21));
}

/// The entries of `table` at index(0), index(1) and so on, side by side. Blends run on more ports than
/// inserts.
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

/// 32 weights: their magnitudes, and bytes that have their signs and are never zero.
struct row_piece {
  native magnitudes, signs;
};

/// Each weight's byte of `signs` is that of its octet.
template <class Entry, int Size>
STRATA_INLINE row_piece weights_of(const ranked_codebook<Entry, Size>& grid, auto index, words signs) {
  const words own_bits = repeated(0x08040201, 0x80402010, 0x08040201, 0x80402010);
  const words carry_to_top = repeated(0x787C7E7F, 0x01406070, 0x787C7E7F, 0x01406070);
  return {side_by_side(grid.entries, index), native((signs & own_bits) + carry_to_top)};
}

/// IQ1's entries as a byte for each weight, before they are moved.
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

/// A tile's block, laid out so that plain loads reach a row's indices, signs and scales.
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

  /// For up to `Inputs` of them.
  template <int Inputs>
  STRATA_INLINE void multiply(const block_dot_job& job) const {
    if (job.count == Inputs) return multiply_exactly<Inputs>(job);
    if constexpr (Inputs > 1) multiply<Inputs - 1>(job);
  }

 private:
  static constexpr int pieces = 8;
  static constexpr bool has_high_bits = Format::codebook_size > 256;

  template <int Inputs>
  [[gnu::noinline]] void multiply_exactly(block_dot_job job) const {
    constexpr int band = Inputs == 3 ? 2 : lanes / Inputs;  // The rows whose sums fit the registers.
    native rows[Inputs][lanes];
    for (int first = 0; first < lanes; first += band) {
      native sums[Inputs][band]{};
      for (int piece = 0; piece < pieces; ++piece) {
        prefetch_next<ceil_div(tile<Format>::block_bytes * band, pieces)>(job.prefetch);
        native values[Inputs];
        STRATA_UNROLL
        for (int i = 0; i < Inputs; ++i)
          values[i] = load<native>(
              reinterpret_cast<const input_piece*>(job.inputs[i])[job.first_piece + piece].codes);
        STRATA_UNROLL
        for (int row = 0; row < band; ++row) {
          const auto [magnitudes, signs] = weights(piece, first + row);
          const native scale = scales(piece, first + row);
          STRATA_UNROLL
          for (int i = 0; i < Inputs; ++i) {
            const native pairs = _mm256_maddubs_epi16(magnitudes, _mm256_sign_epi8(values[i], signs));
            sums[i][row] =
                pin_in_register(native(ints(sums[i][row]) + ints(_mm256_madd_epi16(pairs, scale))));
          }
        }
      }
      STRATA_UNROLL
      for (int i = 0; i < Inputs * band; ++i) rows[i / band][first + i % band] = sums[i / band][i % band];
    }
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i) job.products[i] = sum_each(rows[i]);
  }

  STRATA_INLINE row_piece weights(int piece, int row) const {
    const auto index = [&](int i) STRATA_INLINE_LAMBDA {
      const auto* four = indices_[piece] + i / 4 * 2;
      return has_high_bits ? load<std::uint16_t>(four[i % 2][row] + (i & 2)) : four[0][row][i % 4];
    };
    const words octet_of_weight = words{0, 0, 1, 1, 2, 2, 3, 3} * each_byte;
    return weights_of(decoder<Format>::grid, index,
                      shuffle_bytes(words(splat(signs_[piece][row])), octet_of_weight));
  }

  /// Sixteen bits for each pair of weights.
  STRATA_INLINE native scales(int piece, int row) const {
    const auto both = words(splat(scales_[piece][row]));
    const words own_half = words{0, 0, 0, 0, 2, 2, 2, 2} * each_byte + 0x01000100;
    return native(Format::has_split_scales ? shuffle_bytes(both, own_half) : both);
  }

  /// Two vectors for each four indices: those of `pair_bytes`, or only the low bytes.
  alignas(32) std::uint8_t indices_[pieces][4][lanes][4];
  std::int32_t signs_[pieces][lanes], scales_[pieces][lanes];
};

template <class Format>
  requires(Format::codebook_size > 0)
struct decoder_for_few<Format> {
  static constexpr int most_inputs = 4;

  STRATA_INLINE static void run(tile<Format> from, auto& sums) {
    block_by_rows<Format> block;
    const floats scale = decoder<Format>::read(
        from, [&](int piece, const auto& coded) STRATA_INLINE_LAMBDA { block.set(piece, coded); });
    block.template multiply<most_inputs>(sums.next_block());
    sums.end_block(scale);
  }
};

#endif

}  // namespace strata::detail::cpu::STRATA_SIMD
