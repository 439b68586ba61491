#pragma once

#include <span>

#include "strata/backend/expert_operations.hpp"

namespace strata::detail {

/// A view of the router logits that each MoE layer last wrote to pinned memory: its own, and its predicted
/// logits for later layers (their routers applied to this layer's input).
struct posted_logits {
  /// The floats that one layer needs for its own and its predicted logits, in the largest decode step.
  static std::size_t room_for(const expert_shape& shape) {
    return std::size_t{1 + max_predictions} * logits_stride(shape, max_decode_rows);
  }

  float* start;
  expert_shape shape;
  int trunk_moe_layers;
  /// How many later layers each layer predicts. Their distances are the first entries of
  /// `prediction_distances` (backend/expert_operations.hpp).
  int predictions;

  float* of(int moe_layer) const { return start + moe_layer * room_for(shape); }

  std::span<const float> own(int moe_layer, int rows) const { return set(moe_layer, rows, 0); }
  /// The predicted logits for the layer `prediction_distances[index]` further on. Empty if that distance is
  /// not in use, or reaches past the main model's last layer.
  std::span<const float> predicted(int moe_layer, int rows, int index) const {
    const bool made = index < predictions && moe_layer + prediction_distances[index] < trunk_moe_layers;
    return made ? set(moe_layer, rows, 1 + index) : std::span<const float>{};
  }

 private:
  std::span<const float> set(int moe_layer, int rows, std::ptrdiff_t index) const {
    return {of(moe_layer) + index * logits_stride(shape, rows), static_cast<std::size_t>(rows) * shape.count};
  }
};

}  // namespace strata::detail
