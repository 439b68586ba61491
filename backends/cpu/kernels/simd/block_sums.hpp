#pragma once

#include <type_traits>

#include "cpu/kernels/simd/tile.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// The type of a span's sub-scale, and of the sum of a block's scaled spans.
template <class Format>
using sub_scales = std::conditional_t<std::is_same_v<typename Format::block_sum, float>, floats, ints>;

/// Adds a span's dot products, times its sub-scale, to its block's sum.
STRATA_INLINE ints add_scaled_span(ints sum, ints products, ints scale) { return sum + products * scale; }
STRATA_INLINE floats add_scaled_span(floats sum, ints products, floats scale) {
  return fused(to_floats(products), scale, sum);
}

/// Adds a span's minimum, times the sum of its activations, to its block's sum. A 16-bit multiply-add can
/// stand in for a 32-bit multiply: both factors fit in 16 bits, and the upper half of `minimum` is zero.
STRATA_INLINE ints add_minimum(ints sum, int activations, ints minimum) {
  return sum + ints(STRATA_WIDE(madd_epi16)(native(splat(activations)), native(minimum)));
}

/// Adds a block to its group's sum: step 3 of quant/arithmetic.hpp.
template <class Format>
STRATA_INLINE floats add_to_group(floats group, auto products, floats scale, ints minimums, floats min_scale,
                                  float input_scale) {
  group = fused(__builtin_convertvector(products, floats), scale * input_scale, group);
  if constexpr (Format::has_minimums) group = fused(-to_floats(minimums), min_scale * input_scale, group);
  return group;
}

}  // namespace strata::detail::cpu::STRATA_SIMD
