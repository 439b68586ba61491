#pragma once

#include "parts.hpp"

namespace strata::detail {

/// Maps one `general.architecture` onto the parts in parts.hpp.
struct architecture {
  std::string_view name;
  /// Completes the model's shape. Its width, epsilon and attention heads are already read.
  void (*read_shape)(const model_reader& file);
  layer (*read_layer)(const model_reader& file, int index);
  stream_reader (*read_before_head)(const model_reader& file);
  /// Null if the architecture has no draft layer that we can run.
  draft_layer (*read_drafter)(const model_reader& file, int index) = nullptr;
};

/// For models with one residual stream.
inline stream_reader read_output_norm(const model_reader& file) { return read_norm(file, "output_norm"); }

/// A layer of one stream: two norms, the mixer that the model's shape calls for, and experts if it has any.
layer read_plain_layer(const model_reader& file, int index);

extern const architecture granitemoe, llama, qwen3, qwen3moe, qwen3next, qwen35, qwen35moe, qwen4exp;

}  // namespace strata::detail
