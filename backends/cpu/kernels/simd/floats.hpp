#pragma once

// Conversions, multiply-adds and reductions of vectors of floats.

#include "cpu/kernels/simd/vector.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

STRATA_INLINE floats to_floats(ints value) { return __builtin_convertvector(value, floats); }

/// Converts the fp16 value in the low 16 bits of each lane to a float.
STRATA_INLINE floats from_halves(words value) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(native(value)));
#elif defined(__AVX2__)
  const words packed = shuffle_bytes(value, repeated(0x05040100, 0x0D0C0908, 0, 0));
  return _mm256_cvtph_ps(_mm256_castsi256_si128(_mm256_permute4x64_epi64(native(packed), 0x08)));
#else
  const ints magnitude = ints(value & 0x7FFF);
  const ints normal = (magnitude << 13) + (magnitude >= 0x7C00 ? splat(224 << 23) : splat(112 << 23));
  const ints subnormal = ints(to_floats(magnitude) * 0x1p-24F);
  return floats(words(magnitude >= 0x0400 ? normal : subnormal) | (value & 0x8000) << 16);
#endif
}

STRATA_INLINE words load_shorts(const void* from) {
#if defined(__AVX512F__)
  return words(_mm512_cvtepu16_epi32(load<__m256i>(from)));
#elif defined(__AVX2__)
  return words(_mm256_cvtepu16_epi32(load<__m128i>(from)));
#else
  return words(_mm_cvtepu16_epi32(_mm_loadu_si64(from)));
#endif
}

STRATA_INLINE floats load_floats(const float* from) { return load<floats>(from); }
STRATA_INLINE floats load_floats(const bfloat16* from) { return floats(load_shorts(from) << 16); }
STRATA_INLINE floats load_floats(const float16* from) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(load<__m256i>(from));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(load<__m128i>(from));
#else
  return from_halves(load_shorts(from));
#endif
}
STRATA_INLINE floats load_floats(const std::int8_t* from) {
#if defined(__AVX512F__)
  return to_floats(ints(_mm512_cvtepi8_epi32(load<__m128i>(from))));
#elif defined(__AVX2__)
  return to_floats(ints(_mm256_cvtepi8_epi32(_mm_loadu_si64(from))));
#else
  return to_floats(ints(_mm_cvtepi8_epi32(_mm_cvtsi32_si128(load<int>(from)))));
#endif
}

/// a * b + c, rounded once.
STRATA_INLINE floats fused(floats a, floats b, floats c) {
#ifdef __FMA__
  return STRATA_WIDE(fmadd_ps)(a, b, c);
#else
  // Emulates FMA on CPUs without it. a * b is exact in double precision. The sum is rounded to odd, so that
  // the final rounding to float gives the same result as a single rounding would.
  using longs [[gnu::vector_size(32)]] = std::int64_t;
  const __m256d product = _mm256_cvtps_pd(a) * _mm256_cvtps_pd(b), addend = _mm256_cvtps_pd(c);
  const __m256d sum = product + addend, part = sum - product;
  const __m256d shortfall = ((product - (sum - part)) + (addend - part)) * sum;
  const auto too_far = longs(_mm256_cmp_pd(shortfall, __m256d{}, _CMP_LT_OQ));
  const auto inexact = longs(_mm256_cmp_pd(shortfall, __m256d{}, _CMP_NEQ_OQ));
  return _mm256_cvtpd_ps(__m256d((longs(sum) + too_far) | (inexact & 1)));
#endif
}

/// a * b + c, rounded once or twice, whichever is quicker.
STRATA_INLINE floats multiply_add(floats a, floats b, floats c) {
#ifdef __FMA__
  return fused(a, b, c);
#else
  return a * b + c;
#endif
}

/// Horizontal reduction: combines lane j with lane j + lanes / 2, then with lane j + lanes / 4, and so on.
template <class Combine>
STRATA_INLINE float fold(floats value, Combine combine) {
#if defined(__AVX512F__)
  const __m256 eight = combine(_mm512_castps512_ps256(value), _mm512_extractf32x8_ps(value, 1));
  __m128 four = combine(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
#elif defined(__AVX2__)
  __m128 four = combine(_mm256_castps256_ps128(value), _mm256_extractf128_ps(value, 1));
#else
  __m128 four = value;
#endif
  four = combine(four, _mm_movehl_ps(four, four));
  return combine(four, _mm_movehdup_ps(four))[0];
}

STRATA_INLINE float sum_of(floats value) {
  return fold(value, [](auto a, auto b) STRATA_INLINE_LAMBDA { return a + b; });
}

/// `sum_of` each of four vectors, with the same bits. Two vectors share each addition.
STRATA_INLINE __m128 sums_of(floats a, floats b, floats c, floats d) {
#if defined(__AVX512F__)
  const auto halve = [](floats x, floats y) STRATA_INLINE_LAMBDA {
    return _mm512_shuffle_f32x4(x, y, 0x44) + _mm512_shuffle_f32x4(x, y, 0xEE);
  };
  const floats ab = halve(a, b), cd = halve(c, d);
  floats all = _mm512_shuffle_f32x4(ab, cd, 0x88) + _mm512_shuffle_f32x4(ab, cd, 0xDD);
  all += _mm512_permute_ps(all, 0x4E);
  all += _mm512_permute_ps(all, 0xB1);
  return _mm512_castps512_ps128(_mm512_maskz_compress_ps(0x1111, all));
#elif defined(__AVX2__)
  const auto halve = [](floats x, floats y) STRATA_INLINE_LAMBDA {
    return _mm256_blend_ps(x, y, 0xF0) + _mm256_permute2f128_ps(x, y, 0x21);
  };
  const floats ac = halve(a, c), bd = halve(b, d);
  const floats all = _mm256_shuffle_ps(ac, bd, 0x44) + _mm256_shuffle_ps(ac, bd, 0xEE);
  return _mm_hadd_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps(all, 1));
#else
  return __m128{sum_of(a), sum_of(b), sum_of(c), sum_of(d)};
#endif
}

STRATA_INLINE float greatest_of(floats value) {
  return fold(value, [](auto a, auto b) STRATA_INLINE_LAMBDA { return a > b ? a : b; });
}

}  // namespace strata::detail::cpu::STRATA_SIMD
