#pragma once

// The 16 x 16 x 16 matrix instruction (WMMA) of RDNA 3 and 4, with its operands in its own layout. This
// header is empty unless device.hpp defines STRATA_WMMA, as the generation: 3 or 4.
//
// `multiply(sums, a, b)` adds A * B to the sums, and all lanes of a warp must call it together. Lane l
// supplies `lane_depth` elements of row l % 16 of A and of column l % 16 of B, and holds eight sums of column
// l % 16. The inner dimension may be in any order, provided that A and B agree.
//
// Integer sums are exact. Float sums can be off in the last bit, even when they are small integers.
//
// `keep_order(sum)` makes the compiler issue the WMMA that computes a sum before any later load. It otherwise
// may start so many loads early that it spills.

#include "device.hpp"

#ifdef STRATA_WMMA

namespace strata::detail::gpu::wmma {

/// On RDNA 3, lanes l and l + 16 must both supply the whole inner dimension. On RDNA 4, each supplies a half.
inline constexpr int lane_depth = STRATA_WMMA == 3 ? 16 : 8;

/// Where this lane's elements start in the inner dimension.
STRATA_DEVICE int first_depth() { return STRATA_WMMA == 3 ? 0 : lane_index() / 16 * 8; }

/// The row of A to which this lane's sum `i` belongs.
STRATA_DEVICE int sum_row(int i) {
  return STRATA_WMMA == 3 ? 2 * i + lane_index() / 16 : lane_index() / 16 * 8 + i;
}

/// A lane's part of A or B. `Element` is `std::int8_t`, `float16` or `bfloat16`.
template <class Element>
struct alignas(lane_depth * sizeof(Element) < 16 ? 8 : 16) operand {
  std::uint32_t words[lane_depth * sizeof(Element) / 4];
};

}  // namespace strata::detail::gpu::wmma

#include "wmma_instructions.hpp"

#endif
