#pragma once

// The steps of the vision tower's operations. The residual is float32, a GEMM's inputs are BF16, and
// attention's are fp16.

#include "gpu/stream.hpp"
#include "strata/backend/tower_operations.hpp"
#include "strata/core/half.hpp"

namespace strata::detail::gpu::vision {

/// What a GEMM does with each of its results, after adding the bias.
enum class epilogue : int {
  add,         ///< Adds it to the float that is there.
  store,       ///< Stores it as a float.
  store_half,  ///< Stores it as fp16.
  tanh_gelu,   ///< Stores GELU's tanh approximation of it, as BF16.
  erf_gelu,    ///< Stores its exact GELU, as BF16.
};

/// Applies a layer to `rows` rows of `input`.
void project(const stream& on, const linear_layer& layer, int rows, const bfloat16* input, epilogue how,
             void* out);

/// Attention of every patch to all patches. A row of `qkv` has a patch's queries, then its keys, then its
/// values.
void attend(const stream& on, const tower_shape& shape, int patches, const float16* qkv, bfloat16* out);

STRATA_HOST_DEVICE std::uint32_t pack_bf16x2(float low, float high) {
  return to_bfloat16(low).bits | std::uint32_t{to_bfloat16(high).bits} << 16;
}

}  // namespace strata::detail::gpu::vision
