#pragma once

// The dense BF16 GEMM of prefill, for weights that are floats or have been dequantised.

#include "gpu/prefill/activations.hpp"
#include "strata/backend/operations.hpp"

namespace strata::detail::gpu::prefill {

/// One weight matrix packed as BF16 (see `precision`), and where its outputs go.
struct float_target {
  const std::byte* weights;
  int rows;
  strided<float> out;
};

/// A GEMM of packed input rows with several weight matrices, which are treated as one stacked matrix.
struct float_gemm {
  const std::byte* input;
  int rows;
  int columns;
  precision kept;
  /// Split-K: each run of `part_columns` columns is summed separately, and its outputs are written
  /// `part_stride` floats after those of the previous run.
  int part_columns;
  std::size_t part_stride;
  int count;
  float_target targets[max_projections];
};

void multiply(const stream& on, const float_gemm& job);

/// F32 and F16 have more mantissa bits than BF16, so they need the fine precision.
constexpr precision precision_for(weight_format format) {
  return format == weight_format::f32 || format == weight_format::f16 ? precision::fine : precision::coarse;
}

constexpr bool is_packed(const matrix& weights, precision kept) {
  return weights.format == weight_format::bf16 && kept == precision::coarse;
}

/// Packs a matrix of any format as BF16 into `to`. Unless it is F32, it is first dequantised into `staging`.
void pack(const stream& on, const matrix& weights, precision kept, std::byte* staging, std::byte* to);

}  // namespace strata::detail::gpu::prefill
