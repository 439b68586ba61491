#pragma once

// The arithmetic of an expert, which every processor follows to the bit.
//
// A quantised row times an activation vector, where `dw` is a weight block's scale and `dmin` the scale of
// its minimums:
//   1. The activations are rounded to int8 with one scale `da` for each block of the weights' format.
//   2. A block's codes and sub-scales fold into an exact integer I, and its minimums into M. NVFP4's
//      sub-scales span too wide a range for that. Its I is a float, to which the exact products of its four
//      sub-scales and their integer sums are added, from zero and in order.
//   3. Within each group of 256 weights, from zero and block after block,
//      g = fma(float(I), dw * da, g), then, in formats with minimums, g = fma(-float(M), dmin * da, g).
//   4. From zero, the groups are added in ascending order. The last may be short.
//
// A row of F32, F16 or BF16: lane j of 32 takes the products j, j + 32, ... in ascending order by fma, from
// zero. Then lane j adds lane j + 16, j + 8, j + 4, j + 2 and j + 1 in turn, and lane 0 is the result.
//
// An expert is down * activate(its GLU, gate * x, up * x). A matrix's finished sum is multiplied by the
// matrix's scale, if it has one, and then gets its bias.

#include <cmath>

#include "strata/core/portable.hpp"
#include "strata/quant/glu.hpp"

namespace strata::detail {

inline constexpr int group_weights = 256;
inline constexpr int float_lanes = 32;

/// The two factors with which one block of activations is quantised to int8.
struct activation_step {
  float scale;    ///< The value of one int8 step: `da` at the top of this file.
  float inverse;  ///< What a value is multiplied by before rounding.
};

/// Returns the factors for a block whose largest absolute value is `largest`.
STRATA_HOST_DEVICE activation_step step_for(float largest) {
  return {largest / 127.0F, largest > 1e-30F ? 127.0F / largest : 0.0F};
}

/// Adding this to a small float rounds it to the nearest integer, ties to even: the sum has no mantissa bits
/// left for a fraction, and its low bits hold the integer.
inline constexpr float rounding_shift = 0x1.8p23F;

STRATA_HOST_DEVICE int quantise_activation(float value, activation_step step) {
  return bits_as<std::int32_t>(value * step.inverse + rounding_shift) -
         bits_as<std::int32_t>(+rounding_shift);
}

/// e^x, with the same bits on every CPU and GPU, unlike a library's exp. It is within two units in the last
/// place for |x| <= 87; x is clamped to that range.
STRATA_HOST_DEVICE float exact_exp(float x) {
  x = x < -87.0F ? -87.0F : x;
  x = x > 87.0F ? 87.0F : x;
  const float shifted = fmaf(x, 0x1.715476p0F, rounding_shift);
  const float twos = shifted - rounding_shift;
  const float rest = fmaf(twos, -0x1.7f7d1cp-20F, fmaf(twos, -0x1.62e4p-1F, x));
  float series = 1.0F / 5040;
  series = fmaf(series, rest, 1.0F / 720);
  series = fmaf(series, rest, 1.0F / 120);
  series = fmaf(series, rest, 1.0F / 24);
  series = fmaf(series, rest, 1.0F / 6);
  series = fmaf(series, rest, 0.5F);
  series = fmaf(series, rest, 1.0F);
  series = fmaf(series, rest, 1.0F);
  return bits_as<float>(bits_as<std::uint32_t>(series) + (bits_as<std::uint32_t>(shifted) << 23));
}

STRATA_HOST_DEVICE float sigmoid(float x) { return 1.0F / (1.0F + exact_exp(-x)); }
STRATA_HOST_DEVICE float silu(float x) { return x / (1.0F + exact_exp(-x)); }
STRATA_HOST_DEVICE float swiglu(float gate, float up) { return silu(gate) * up; }

/// Takes a sigmoid router's bias off its score again. The result is positive, so that a sum of them can
/// divide.
STRATA_HOST_DEVICE float sigmoid_of_score(float score, float bias) { return fmaxf(score - bias, 1e-20F); }

/// GELU's tanh form equals x * sigmoid(x * (gelu_linear + gelu_cubic * x^2)).
inline constexpr float gelu_linear = 1.5957691216F, gelu_cubic = 0.0713548163F;
inline constexpr float clamped_swiglu_limit = 7, clamped_swiglu_slope = 1.702F;

STRATA_HOST_DEVICE float geglu(float gate, float up) {
  return gate / (1.0F + exact_exp(-(gate * (gelu_linear + gelu_cubic * (gate * gate))))) * up;
}

/// The limit on a GLU's inputs: its shape's, or the one that its kind has.
STRATA_HOST_DEVICE float limit_of(glu_shape shape) {
  return shape.kind == glu::clamped_swiglu && shape.limit > clamped_swiglu_limit ? clamped_swiglu_limit
                                                                                 : shape.limit;
}

STRATA_HOST_DEVICE float activate(glu_shape shape, float gate, float up) {
  const float limit = limit_of(shape);
  gate = gate > limit ? limit : gate;
  up = up < -limit ? -limit : up;
  up = up > limit ? limit : up;
  if (shape.kind == glu::swiglu) return swiglu(gate, up);
  if (shape.kind == glu::geglu) return geglu(gate, up);
  return gate / (1.0F + exact_exp(-(gate * clamped_swiglu_slope))) * (up + 1.0F);
}

}  // namespace strata::detail
