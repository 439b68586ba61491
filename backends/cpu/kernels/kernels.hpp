#pragma once

// The inner loops, which are built once for each instruction set. Each runs on the calling thread.

#include <cstddef>
#include <cstdint>

#include "strata/core/half.hpp"
#include "strata/core/instruction_set.hpp"
#include "strata/core/kv_format.hpp"
#include "strata/quant/format.hpp"

namespace strata::detail::cpu {

/// A product is quickest on a multiple of this many rows of weights.
inline constexpr int tile_rows = 16;

/// The most inputs of one product.
inline constexpr int max_inputs = 128;

/// 32 activations, rounded for one format. The order of the codes and the meaning of the sums are up to the
/// kernels that made them.
struct input_piece {
  std::int8_t codes[32];
  std::int32_t sums[2];
  float scale;
};

/// The room that `prepare` needs, in whole cache lines.
STRATA_HOST_DEVICE constexpr std::size_t prepared_bytes(weight_format format, int columns) {
  return round_up<std::size_t>(
      is_quantised(format) ? columns / 32 * sizeof(input_piece) : columns * sizeof(float), 64);
}

/// outputs[i][r] = (row r of the weights) . inputs[i]
struct matmul_job {
  weight_format format;
  const std::byte* weights;  ///< As in a GGUF.
  int rows;
  int columns;
  const std::byte* const* inputs;  ///< Prepared for the format.
  float* const* outputs;
  int input_count;
  bool exact;                  ///< Float formats follow quant/arithmetic.hpp too.
  const std::byte* following;  ///< The weights that this thread is likely to want next. Only prefetched.
};

/// Attention reads keys and values this many positions at a time.
inline constexpr int tile_positions = 64;
inline constexpr int max_head_size = 256;

/// The keys, or the values, of up to `tile_positions` positions in one head. An int8 one is its codes, then
/// their scales.
struct stored_heads {
  kv_format format;
  int size;
  int count;
  const std::byte* heads[tile_positions];
};

/// sums[r][c] += the sum, in ascending order of k, of left[r][k] right[k][c]. Rows follow one another, but
/// for those of `left`.
struct gemm_job {
  const float* left;
  int left_stride;
  const float* right;
  float* sums;
  int rows, depth;
  int columns;  ///< A multiple of 32.
};

/// S = decay S, S += key (beta (value - S'key))', out = S'query. The matrix starts as zeros, and its layout
/// is up to the kernels.
struct delta_update {
  float* matrix;
  int size;  ///< A multiple of 32.
  const float *key, *value, *query;
  float decay, beta;
  float* out;
};

struct kernel_set {
  instruction_set isa;
  const char* name;

  /// Turns whole blocks of activations into an input for weights of that format.
  void (*prepare)(weight_format format, const float* values, int count, std::byte* out);
  void (*multiply)(const matmul_job& job);
  void (*swiglu)(const float* gate, const float* up, int count, float* out);

  // The rest may round differently from one instruction set to another.

  /// out = sigmoid(gate) * values.
  void (*sigmoid_gate)(const float* gate, const float* values, int count, float* out);
  float (*greatest)(const float* values, int count);
  /// out = exp((values - shift) * scale). Returns their sum.
  float (*exponentials)(const float* values, int count, float shift, float scale, float* out);
  /// `count` is a multiple of 32.
  void (*to_halves)(const float* values, int count, float16* out);
  /// out[dimension][position], for all of `tile_positions`. Those beyond the count are unspecified.
  void (*load_keys)(const stored_heads& keys, float* out);
  /// out[position][dimension].
  void (*load_values)(const stored_heads& values, float* out);
  void (*accumulate)(const gemm_job& job);
  void (*update_delta)(const delta_update& job);
};

/// The best kernels that this processor runs, up to `cap`.
const kernel_set& best_kernels(instruction_set cap);

/// Null if this processor cannot run them. The names are those of the instruction sets, and "avx2-vnni",
/// "avx512-vnni" and "avx512-vbmi".
const kernel_set* kernels_named(std::string_view name);

}  // namespace strata::detail::cpu
