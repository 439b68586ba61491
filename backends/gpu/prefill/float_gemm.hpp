#pragma once

// Dense products in bfloat16.

#include "gpu/prefill/activations.hpp"
#include "strata/backend/operations.hpp"

namespace strata::detail::gpu::prefill {

/// Packed weights, and where their results go.
struct float_target {
  const std::byte* weights;
  int rows;
  strided<float> out;
};

/// Multiplies packed input rows by a stack of matrices.
struct float_gemm {
  const std::byte* input;
  int rows;
  int columns;
  precision kept;
  /// Each run of so many columns is summed alone, and lands `part_stride` floats after the last.
  int part_columns;
  std::size_t part_stride;
  int count;
  float_target targets[max_projections];
};

void multiply(const stream& on, const float_gemm& job);

/// F32 and F16 hold more bits than bfloat16 does.
constexpr precision precision_for(weight_format format) {
  return format == weight_format::f32 || format == weight_format::f16 ? precision::fine : precision::coarse;
}

constexpr bool is_packed(const matrix& weights, precision kept) {
  return weights.format == weight_format::bf16 && kept == precision::coarse;
}

/// Packs a matrix of any format into `to`, by way of a copy in floats at `staging`.
void pack(const stream& on, const matrix& weights, precision kept, std::byte* staging, std::byte* to);

}  // namespace strata::detail::gpu::prefill
