#pragma once

namespace strata::detail {

/// The gated linear unit of a feed-forward: the activation function that joins the outputs of its gate and up
/// matrices. quant/arithmetic.hpp defines each to the bit.
enum class glu : int {
  swiglu,  ///< silu(gate) * up.
  geglu,   ///< gelu(gate) * up, with GELU in its tanh form.
  /// gpt-oss's: g * sigmoid(1.702 g) * (u + 1), where g is min(gate, 7) and u is `up` clamped to [-7, 7].
  clamped_swiglu,
};

}  // namespace strata::detail
