#pragma once

// Portable SIMD types: the compiler's own vector types, at the widest width of the instruction set that this
// translation unit is compiled for, and the few operations that they lack.
//
// Everything in this folder is in the namespace STRATA_SIMD, which each translation unit defines differently,
// and instantiates no standard library template. Otherwise the linker could merge copies of an inline
// function that were compiled for different instruction sets, and an older CPU would crash.

// GCC 12 wrongly warns about the deliberately undefined operands in its own AVX-512 intrinsics (GCC bug
// 105593).
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "strata/core/half.hpp"

#define STRATA_INLINE [[gnu::always_inline]] inline
#define STRATA_INLINE_LAMBDA __attribute__((always_inline))
#define STRATA_UNROLL _Pragma("GCC unroll 32")

namespace strata::detail::cpu::STRATA_SIMD {

#if defined(__AVX512F__)
#define STRATA_WIDE(operation) _mm512_##operation
using native = __m512i;
inline constexpr int registers = 32;
#elif defined(__AVX2__)
#define STRATA_WIDE(operation) _mm256_##operation
using native = __m256i;
inline constexpr int registers = 16;
#else
#define STRATA_WIDE(operation) _mm_##operation
using native = __m128i;
inline constexpr int registers = 16;
#endif

inline constexpr int lanes = sizeof(native) / 4;

using words [[gnu::vector_size(sizeof(native))]] = std::uint32_t;
using ints [[gnu::vector_size(sizeof(native))]] = std::int32_t;
using floats [[gnu::vector_size(sizeof(native))]] = float;

template <class T>
STRATA_INLINE constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
STRATA_INLINE constexpr T greater(T a, T b) {
  return a > b ? a : b;
}

STRATA_INLINE floats splat(float value) { return STRATA_WIDE(set1_ps)(value); }
STRATA_INLINE ints splat(std::int32_t value) { return ints(STRATA_WIDE(set1_epi32)(value)); }

// ---- Memory, at any alignment

template <class T>
STRATA_INLINE T load(const void* from) {
  T result;
  std::memcpy(&result, from, sizeof result);
  return result;
}

template <class T>
STRATA_INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

/// Returns a mask with all bits set in the first `count` lanes.
STRATA_INLINE ints first_lanes(int count) {
  static constexpr std::int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<ints>(numbers) < count;
}

/// A masked load that reads at most `count` floats. The remaining lanes are set to `padding`.
STRATA_INLINE floats load_some(const float* from, int count, float padding = 0) {
  if (count >= lanes) [[likely]]
    return load<floats>(from);
#if defined(__AVX512F__)
  return _mm512_mask_loadu_ps(splat(padding), (1U << count) - 1, from);
#else
  return first_lanes(count) ? floats(STRATA_WIDE(maskload_ps)(from, native(first_lanes(count))))
                            : splat(padding);
#endif
}

STRATA_INLINE void store_some(float* to, floats value, int count) {
  if (count >= lanes) [[likely]]
    return store(to, value);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1U << count) - 1, value);
#else
  STRATA_WIDE(maskstore_ps)(to, native(first_lanes(count)), value);
#endif
}

/// Prefetches `Bytes` bytes at `address`, and advances `address` past them. The address need not be mapped.
template <int Bytes>
STRATA_INLINE void prefetch_next(std::uintptr_t& address) {
  STRATA_UNROLL
  for (int line = 0; line < Bytes; line += 64)
    __builtin_prefetch(reinterpret_cast<const void*>(address + line), 0, 2);
  address += Bytes;
}

// ---- Bytes and words

/// Returns a vector with the words a, b, c, d repeated in every 128 bits.
STRATA_INLINE words repeated(std::uint32_t a, std::uint32_t b, std::uint32_t c, std::uint32_t d) {
#if defined(__AVX512F__)
  return words{a, b, c, d, a, b, c, d, a, b, c, d, a, b, c, d};
#elif defined(__AVX2__)
  return words{a, b, c, d, a, b, c, d};
#else
  return words{a, b, c, d};
#endif
}

/// `pshufb`: each byte of `indices` selects one of the 16 bytes in the same 128-bit part of `table`.
STRATA_INLINE words shuffle_bytes(words table, words indices) {
  return words(STRATA_WIDE(shuffle_epi8)(native(table), native(indices)));
}

/// Shifts each lane right. From AVX2 on, this takes one micro-op even if `count` is not a constant.
STRATA_INLINE words shift_right(words value, int count) {
#ifdef __AVX2__
  if (!__builtin_constant_p(count))
    return words(STRATA_WIDE(srlv_epi32)(native(value), native(splat(count))));
#endif
  return value >> count;
}

/// Fills a vector with 16 bytes from each of `lanes / 4` addresses that are `stride` bytes apart.
STRATA_INLINE native load_strided(const std::byte* from, [[maybe_unused]] std::size_t stride) {
  const auto part = [&](int index) STRATA_INLINE_LAMBDA { return load<__m128i>(from + index * stride); };
#if defined(__AVX512F__)
  const native two = _mm512_inserti32x4(_mm512_castsi128_si512(part(0)), part(1), 1);
  return _mm512_inserti32x4(_mm512_inserti32x4(two, part(2), 2), part(3), 3);
#elif defined(__AVX2__)
  return _mm256_inserti128_si256(_mm256_castsi128_si256(part(0)), part(1), 1);
#else
  return part(0);
#endif
}

/// Loads four 32-bit words from each of `lanes` rows, transposed: lane r of out[i] is word i of row r.
STRATA_INLINE void load_transposed(const std::byte* rows, std::size_t stride, words* out) {
  native parts[4];
  STRATA_UNROLL
  for (native& part : parts) {
    // Without this barrier the compiler keeps a pointer for every row, and runs out of registers.
    asm("" : "+r"(rows));
    part = load_strided(rows, 4 * stride);
    rows += stride;
  }
  const native low[] = {STRATA_WIDE(unpacklo_epi32)(parts[0], parts[1]),
                        STRATA_WIDE(unpacklo_epi32)(parts[2], parts[3])};
  const native high[] = {STRATA_WIDE(unpackhi_epi32)(parts[0], parts[1]),
                         STRATA_WIDE(unpackhi_epi32)(parts[2], parts[3])};
  out[0] = words(STRATA_WIDE(unpacklo_epi64)(low[0], low[1]));
  out[1] = words(STRATA_WIDE(unpackhi_epi64)(low[0], low[1]));
  out[2] = words(STRATA_WIDE(unpacklo_epi64)(high[0], high[1]));
  out[3] = words(STRATA_WIDE(unpackhi_epi64)(high[0], high[1]));
}

/// Packs 16 ints, each of which must fit in an int8, into 16 bytes.
STRATA_INLINE __m128i narrow_to_bytes(const ints* values) {
#if defined(__AVX512F__)
  return _mm512_cvtepi32_epi8(native(values[0]));
#elif defined(__AVX2__)
  const native shorts =
      _mm256_permute4x64_epi64(_mm256_packs_epi32(native(values[0]), native(values[1])), 0xD8);
  return _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
#else
  return _mm_packs_epi16(_mm_packs_epi32(native(values[0]), native(values[1])),
                         _mm_packs_epi32(native(values[2]), native(values[3])));
#endif
}

}  // namespace strata::detail::cpu::STRATA_SIMD
