#pragma once

#include <limits>

namespace strata::detail {

/// The gated linear unit of a feed-forward: the activation function that joins the outputs of its gate and up
/// matrices. quant/arithmetic.hpp defines each to the bit.
enum class glu : int {
  swiglu,  ///< silu(gate) * up.
  geglu,   ///< gelu(gate) * up, with GELU in its tanh form.
  /// gpt-oss's: g * sigmoid(1.702 g) * (u + 1), where g is min(gate, 7) and u is `up` clamped to [-7, 7].
  clamped_swiglu,
};

/// A GLU whose inputs may be limited first, as GLM's are: the gate from above, and `up` on both sides.
struct glu_shape {
  static constexpr float unlimited = std::numeric_limits<float>::infinity();

  constexpr glu_shape(glu of_kind = glu::swiglu, float input_limit = unlimited)
      : kind(of_kind), limit(input_limit) {}

  bool operator==(const glu_shape&) const = default;

  glu kind;
  float limit;
};

}  // namespace strata::detail
