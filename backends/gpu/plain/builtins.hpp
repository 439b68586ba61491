#pragma once

// The keywords and types that a CUDA compiler has built in, defined for plain C++.

#include <cstdint>
#include <type_traits>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names.
#define STRATA_VECTORS(name, type)                                 \
  struct alignas(2 * sizeof(type)) name##2 { type x, y; };         \
  struct alignas(4 * sizeof(type)) name##4 { type x, y, z, w; };   \
  inline name##2 make_##name##2(type x, type y) { return {x, y}; } \
  inline name##4 make_##name##4(type x, type y, type z, type w) { return {x, y, z, w}; }
// NOLINTEND(bugprone-macro-parentheses)
STRATA_VECTORS(int, int)
STRATA_VECTORS(uint, unsigned)
STRATA_VECTORS(float, float)
#undef STRATA_VECTORS

struct dim3 {
  unsigned x, y, z;

  constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
      : x(width), y(height), z(depth) {}
};

template <class A, class B, class Common = std::common_type_t<A, B>>
constexpr Common min(A a, B b) {
  return static_cast<Common>(b) < static_cast<Common>(a) ? b : a;
}

template <class A, class B, class Common = std::common_type_t<A, B>>
constexpr Common max(A a, B b) {
  return static_cast<Common>(a) < static_cast<Common>(b) ? b : a;
}
