#pragma once

// The inner loops, which are built once for each instruction set. Each runs on the calling thread.

#include <cstddef>
#include <cstdint>

#include "strata/core/instruction_set.hpp"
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
struct product {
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

struct kernel_set {
  instruction_set isa;
  const char* name;

  /// Turns whole blocks of activations into an input for weights of that format.
  void (*prepare)(weight_format format, const float* values, int count, std::byte* out);
  void (*multiply)(const product& job);
  void (*swiglu)(const float* gate, const float* up, int count, float* out);
};

/// The best kernels that this processor runs, up to `cap`.
const kernel_set& best_kernels(instruction_set cap);

/// Null if this processor cannot run them. The names are those of the instruction sets, and "avx512-vnni".
const kernel_set* kernels_named(std::string_view name);

}  // namespace strata::detail::cpu
