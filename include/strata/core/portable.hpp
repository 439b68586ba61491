#pragma once

// Small helpers that compile for both the host and a GPU.

#include <cstdint>
#include <cstring>

/// Marks a small function that runs on both the host and a GPU. It is always inlined, so that the linker can
/// never use a copy compiled for one CPU instruction set in code meant for another.
#if defined(__CUDACC__) || defined(__HIPCC__)
#define STRATA_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define STRATA_HOST_DEVICE [[gnu::always_inline]] inline
#endif

namespace strata::detail {

/// Like `std::bit_cast`, but also usable in GPU code.
template <class To, class From>
STRATA_HOST_DEVICE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
STRATA_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
STRATA_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace strata::detail
