#pragma once

// Quantises activations to int8, as the inputs of a matmul with quantised weights.

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd/tile.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// Quantises one block of activations to int8. For each span it also stores, in `sums`, the sum of the span's
/// codes times `sum_factor`. Formats with minimums need that sum itself; the others use it to cancel the bias
/// that the decoder adds to the weights.
template <int Weights, int Span>
STRATA_INLINE void prepare_block(const float* values, int sum_factor, input_piece* out) {
  floats largest{};
  for (int i = 0; i < Weights; i += lanes)
    largest = greater(largest, floats(load<words>(values + i) & 0x7FFFFFFF));
  const activation_step step = step_for(greatest_of(largest));

  for (int first = 0; first < Weights; first += Span) {
    __m128i sums{};
    STRATA_UNROLL
    for (int at = first; at < first + Span; at += 16) {
      ints rounded[16 / lanes];
      STRATA_UNROLL
      for (int i = 0; i < 16 / lanes; ++i)
        rounded[i] = ints(words(load<floats>(values + at + i * lanes) * step.inverse + rounding_shift) -
                          words(splat(rounding_shift)));
      __m128i codes = narrow_to_bytes(rounded);
      if constexpr (Span == formats::q2_0::weights)
        codes = _mm_shuffle_epi8(codes, _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
      store(out[at / 32].codes + at % 32, codes);
      sums += _mm_sad_epu8(codes ^ _mm_set1_epi8(-128), __m128i{});
    }
    out[first / 32].sums[first / 16 % 2] = sum_factor * static_cast<int>(sums[0] + sums[1] - 128 * Span);
  }
  out->scale = step.scale;
}

template <int Weights, int Span>
[[gnu::noinline]] void prepare_blocks(const float* values, int count, int sum_factor, input_piece* out) {
  for (int first = 0; first < count; first += Weights)
    prepare_block<Weights, Span>(values + first, sum_factor, out + first / 32);
}

template <class Format>
void prepare_quantised(const float* values, int count, std::byte* out) {
  static_assert(!Format::has_minimums || decoder<Format>::bias == 0);
  prepare_blocks<Format::weights, span_of<Format>>(
      values, count, Format::has_minimums ? 1 : -decoder<Format>::bias, reinterpret_cast<input_piece*>(out));
}

/// Returns the piece of a prepared input that holds `column`.
STRATA_INLINE const input_piece* piece_at(const std::byte* input, std::size_t column) {
  return reinterpret_cast<const input_piece*>(input) + column / 32;
}

/// Returns the `word`-th four activations of a span, in every lane. A span of 16 is either `half` of its
/// piece.
STRATA_INLINE ints four_activations(const input_piece* piece, std::size_t half, int word) {
  return splat(load<std::int32_t>(piece[word / 8].codes + 16 * half + word % 8 * 4));
}

}  // namespace strata::detail::cpu::STRATA_SIMD
