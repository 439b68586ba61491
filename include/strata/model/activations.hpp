#pragma once

#include "strata/backend/carver.hpp"
#include "strata/model/description.hpp"

namespace strata::detail {

/// What rows carry from layer to layer: the residual, and what the last sub-layer owes it.
struct carried_rows {
  carried_rows() = default;
  carried_rows(carver& room, const stream_shape& streams, int rows);

  /// The same from `row` on.
  carried_rows from(int row) const;

  /// Calls copy(to, from, bytes) for all that a layer leaves to the next, of so many rows.
  void hand_to(const carried_rows& other, int rows, const auto& copy) const {
    const std::size_t floats = sizeof(float) * rows;
    copy(other.residual, residual, floats * shape.total());
    copy(other.pending, pending, floats * shape.width);
    if (feed_forward_weights) copy(other.feed_forward_weights, feed_forward_weights, floats * shape.count);
  }

  stream_shape shape;
  float* residual = nullptr;
  float* pending = nullptr;
  float* mixer_weights =
      nullptr;  ///< How much of it each stream takes, if a mixer wrote it. Null for one stream.
  float* feed_forward_weights = nullptr;
};

/// What lives only within a layer, for a window of up to `rows`. The groups share their room.
struct layer_scratch {
  layer_scratch() = default;
  layer_scratch(carver& room, const model_description& model, const backend_sizes& sizes, pass kind, int rows,
                int context);

  std::byte* workspace = nullptr;
  std::size_t workspace_size = 0;
  float* input = nullptr;  ///< Of the sub-layer at work.

  struct {
    float *embedding, *key, *value;
  } ngrams{};
  struct {
    float *query, *key, *value, *index_query, *index_key, *out;
  } attention{};
  struct {
    float *qkv, *z, *alpha, *beta, *out;
  } delta{};
  struct {
    float *gate, *up, *logits, *shared_gate, *shared, *weights, *outputs;
    std::int32_t* selections;
  } feed_forward{};
  float* draft_input = nullptr;
  /// In a prompt that reaches spilled pages: see `attention_op`. It lasts through a layer's chunks.
  std::byte* staged = nullptr;
};

}  // namespace strata::detail
