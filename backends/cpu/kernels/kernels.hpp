#pragma once

// The interface of the CPU's inner loops. They are compiled once for each instruction set, and collected in a
// `kernel_set`. Each kernel runs on the calling thread.

#include <cstddef>
#include <cstdint>

#include "strata/core/half.hpp"
#include "strata/core/instruction_set.hpp"
#include "strata/core/kv_format.hpp"
#include "strata/quant/format.hpp"
#include "strata/quant/glu.hpp"

namespace strata::detail::cpu {

/// The largest `kernel_set::band_rows`.
inline constexpr int max_band_rows = 32;

/// The maximum number of input vectors (tokens) in one call of the matmul kernel.
inline constexpr int max_inputs = 128;

/// 32 activations, quantised to int8 for one weight format. The order of `codes` and the meaning of `sums`
/// are private to the kernel set that prepared them.
struct input_piece {
  std::int8_t codes[32];
  std::int32_t sums[2];
  float scale;
};

/// The bytes that `kernel_set::prepare` needs for one input vector, rounded up to whole cache lines.
STRATA_HOST_DEVICE constexpr std::size_t prepared_bytes(weight_format format, int columns) {
  return round_up<std::size_t>(
      is_quantised(format) ? columns / 32 * sizeof(input_piece) : columns * sizeof(float), 64);
}

/// The arguments of one matmul: outputs[i][r] = dot(row r of the weights, inputs[i]).
struct matmul_job {
  weight_format format;
  const std::byte* weights;  ///< In GGUF layout.
  int rows;
  int columns;
  const std::byte* const* inputs;  ///< Each is the output of `kernel_set::prepare` for `format`.
  float* const* outputs;
  int input_count;
  bool exact;                  ///< Float formats too use the bit-exact order of quant/arithmetic.hpp.
  const std::byte* following;  ///< Prefetch hint: the weights that this thread will probably multiply next.
};

/// Adds to each token's score the inputs at the columns where its sign bit is set.
struct sign_job {
  const std::uint32_t* signs;  ///< One bucket of a `sign_layout`.
  int tokens;                  ///< A multiple of 16.
  int columns;                 ///< A multiple of 32.
  const std::int8_t* input;
  std::int32_t* scores;
};

/// Attention reads the KV cache this many positions at a time.
inline constexpr int tile_positions = 64;
inline constexpr int max_head_size = 512;

/// Pointers to one head's cached keys, or values, at up to `tile_positions` positions. In the int8 format
/// each vector is `size` codes followed by an fp16 scale for every 32 of them.
struct stored_heads {
  kv_format format;
  int size;
  int count;
  const std::byte* heads[tile_positions];
};

/// A small float GEMM for attention: sums[r][c] += left[r][k] * right[k][c], for k in ascending order. The
/// matrices are row-major and contiguous, except that the rows of `left` are `left_stride` floats apart.
struct gemm_job {
  const float* left;
  int left_stride;
  const float* right;
  float* sums;
  int rows, depth;
  int columns;  ///< A multiple of 32.
};

/// One token's update of one head of the gated delta net. With S the recurrent state `matrix`, and ' for a
/// transpose: S = decay S, then S += key (beta (value - S'key))', then out = S'query. S starts as zeros, and
/// its layout is private to the kernel set.
struct delta_update {
  float* matrix;
  int size;  ///< A multiple of 32.
  const float *key, *value, *query;
  float decay, beta;
  float* out;
  const float* decays = nullptr;  ///< If not null, a decay for each key channel. `decay` must then be 1.
};

struct kernel_set {
  instruction_set isa;
  const char* name;
  int band_rows;  ///< `multiply` is fastest when the number of weight rows is a multiple of this.

  /// Converts `count` activations, a whole number of blocks, into a matmul input for weights of `format`. For
  /// a quantised format that means quantising them to int8.
  void (*prepare)(weight_format format, const float* values, int count, std::byte* out);
  void (*multiply)(const matmul_job& job);
  void (*score_signs)(const sign_job& job);
  void (*swiglu)(const float* gate, const float* up, int count, float* out);
  void (*activate)(glu_shape shape, const float* gate, const float* up, int count, float* out);

  // The kernels above are bit-identical across instruction sets, except for float matmuls that are not
  // `exact`. Those below may round differently from one instruction set to another.

  /// out = sigmoid(gate) * values.
  void (*sigmoid_gate)(const float* gate, const float* values, int count, float* out);
  float (*greatest)(const float* values, int count);
  /// The core of a softmax: out = exp((values - shift) * scale). Returns the sum of `out`.
  float (*exponentials)(const float* values, int count, float shift, float scale, float* out);
  /// Converts floats to fp16. `count` is a multiple of 32.
  void (*to_halves)(const float* values, int count, float16* out);
  /// Converts cached keys to floats, transposed: out[dimension][position], with `tile_positions` positions in
  /// each row. Positions from `keys.count` on have unspecified values.
  void (*load_keys)(const stored_heads& keys, float* out);
  /// Converts cached values to floats: out[position][dimension].
  void (*load_values)(const stored_heads& values, float* out);
  void (*accumulate)(const gemm_job& job);
  void (*update_delta)(const delta_update& job);
};

/// Returns the fastest kernel set that this CPU can run, using no instruction set above `cap`.
const kernel_set& best_kernels(instruction_set cap);

/// Returns the kernel set of that name, or null if this CPU cannot run it. The names are those of
/// `instruction_set`, plus "avx2-vnni", "avx512-vnni" and "avx512-vbmi".
const kernel_set* kernels_named(std::string_view name);

}  // namespace strata::detail::cpu
