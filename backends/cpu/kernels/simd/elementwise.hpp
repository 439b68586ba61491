#pragma once

// Element-wise SIMD kernels: activation functions, the parts of a softmax, and conversion to fp16.

#include "cpu/kernels/simd/floats.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// `exact_exp` of each lane. If `Exact` the result is bit-identical to the scalar function; otherwise it uses
/// whichever multiply-add is faster, fused or not.
template <bool Exact>
STRATA_INLINE floats exp_of(floats x) {
  const auto step = [](floats a, floats b, floats c)
                        STRATA_INLINE_LAMBDA { return Exact ? fused(a, b, c) : multiply_add(a, b, c); };
  x = lesser(splat(87.0F), greater(splat(-87.0F), x));
  const floats shifted = step(x, splat(0x1.715476p0F), splat(rounding_shift));
  const floats twos = shifted - rounding_shift;
  const floats rest = step(twos, splat(-0x1.7f7d1cp-20F), step(twos, splat(-0x1.62e4p-1F), x));
  constexpr float coefficients[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
  floats series = splat(1.0F / 5040);
  STRATA_UNROLL
  for (const float coefficient : coefficients) series = step(series, rest, splat(coefficient));
  return floats(words(series) + (words(shifted) << 23));
}

inline void apply_swiglu(const float* gate, const float* up, int count, float* out) {
  for (int i = 0; i < count; i += lanes) {
    const floats x = load_some(gate + i, count - i);
    store_some(out + i, x / (1.0F + exp_of<true>(-x)) * load_some(up + i, count - i), count - i);
  }
}

inline void apply_glu(glu_shape shape, const float* gate, const float* up, int count, float* out) {
  const float most = limit_of(shape);
  if (shape.kind == glu::swiglu && most == glu_shape::unlimited) return apply_swiglu(gate, up, count, out);
  const floats limit = splat(most);
  for (int i = 0; i < count; i += lanes) {
    const floats x = lesser(limit, load_some(gate + i, count - i));
    floats factor = lesser(limit, greater(-limit, load_some(up + i, count - i))), slope = splat(1.0F);
    if (shape.kind == glu::geglu) {
      slope = gelu_linear + gelu_cubic * (x * x);
    } else if (shape.kind == glu::clamped_swiglu) {
      slope = splat(clamped_swiglu_slope);
      factor += 1.0F;
    }
    store_some(out + i, x / (1.0F + exp_of<true>(-(x * slope))) * factor, count - i);
  }
}

inline void sigmoid_gate(const float* gate, const float* values, int count, float* out) {
  for (int i = 0; i < count; i += lanes)
    store_some(out + i,
               load_some(values + i, count - i) / (1.0F + exp_of<false>(-load_some(gate + i, count - i))),
               count - i);
}

inline float greatest(const float* values, int count) {
  floats best = splat(values[0]);
  for (int i = 0; i < count; i += lanes) best = greater(best, load_some(values + i, count - i, values[0]));
  return greatest_of(best);
}

inline float exponentials(const float* values, int count, float shift, float scale, float* out) {
  floats sums{};
  for (int i = 0; i < count; i += lanes) {
    const floats powers = exp_of<false>((load_some(values + i, count - i, shift) - shift) * scale);
    store_some(out + i, powers, count - i);
    sums += first_lanes(count - i) ? powers : floats{};
  }
  return sum_of(sums);
}

inline void to_halves(const float* values, int count, float16* out) {
#ifdef __F16C__
  for (int i = 0; i < count; i += 8)
    store(out + i, _mm256_cvtps_ph(load<__m256>(values + i), _MM_FROUND_TO_NEAREST_INT));
#else
  for (int i = 0; i < count; ++i) out[i] = to_float16(values[i]);
#endif
}

}  // namespace strata::detail::cpu::STRATA_SIMD
