#include "strata/moe/offload/packing.hpp"

#include <emmintrin.h>

#include <algorithm>
#include <cstring>

namespace strata::detail {

void copy_uncached(std::byte* to, const std::byte* from, std::size_t bytes) {
  constexpr std::size_t line = 64;
  constexpr std::size_t read_ahead = 2048;  // The hardware's own prefetcher stops at the end of each page.
  const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % line);
  std::memcpy(to, from, head);
  std::size_t at = head;
  for (; at + line <= bytes; at += line) {
    _mm_prefetch(from + std::min(at + read_ahead, bytes - 1), _MM_HINT_T1);
#pragma GCC unroll 4
    for (std::size_t part = at; part < at + line; part += sizeof(__m128i))
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + part),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + part)));
  }
  std::memcpy(to + at, from + at, bytes - at);
  _mm_sfence();
}

}  // namespace strata::detail
