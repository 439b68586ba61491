#pragma once

// The step between a feed-forward's matrices, which joins the outputs of gate and up into the input of down.

#include "device.hpp"
#include "gpu/kernels.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {

/// Joins four adjacent columns of one row. Kernels that hold many registers are compiled twice, so that
/// SwiGLU without biases or scales, which most models have, carries no code for the `General` case.
template <bool General>
STRATA_DEVICE float4 gated(const gating& how, int row, int column, int columns, float4 gate, float4 up) {
  if (General && how.biases.any()) {
    // A skipped selection has a negative expert, and nothing reads its result.
    const expert_biases own = how.biases.from(max(how.selections[row], 0), columns);
    const auto adjust = [&](float4& to, const float* scale, const float* biases) {
      if (scale) to = {to.x * *scale, to.y * *scale, to.z * *scale, to.w * *scale};
      if (!biases) return;
      const float4 bias = *reinterpret_cast<const float4*>(biases + column);
      to = {to.x + bias.x, to.y + bias.y, to.z + bias.z, to.w + bias.w};
    };
    adjust(gate, own.gate_scales, own.gate);
    adjust(up, own.up_scales, own.up);
  }
  const auto join = [&](float by, float value) {
    return General ? activate(how.activation, by, value) : swiglu(by, value);
  };
  return {join(gate.x, up.x), join(gate.y, up.y), join(gate.z, up.z), join(gate.w, up.w)};
}

}  // namespace strata::detail::gpu
