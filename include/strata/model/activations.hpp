#pragma once

// The layout of a forward pass's activation buffers in device memory. Each buffer has one row for each token.

#include "strata/backend/carver.hpp"
#include "strata/model/description.hpp"

namespace strata::detail {

/// The activations that tokens carry from layer to layer: the residual, and the last sub-layer's output,
/// which is still pending because the next norm adds it to the residual in the same kernel.
struct residual_buffers {
  residual_buffers() = default;
  residual_buffers(carver& room, const stream_shape& streams, int rows);

  /// Returns a view of the same buffers that starts at token `row`.
  residual_buffers from(int row) const;

  /// Copies to `other` everything that the next layer needs of the first `rows` tokens, by calling copy(to,
  /// from, bytes) for each buffer. This is how one stage passes its output to the next.
  void copy_to(const residual_buffers& other, int rows, const auto& copy) const {
    const std::size_t floats = sizeof(float) * rows;
    copy(other.residual, residual, floats * shape.total());
    copy(other.pending, pending, floats * shape.width);
    if (feed_forward_weights) copy(other.feed_forward_weights, feed_forward_weights, floats * shape.count);
  }

  stream_shape shape;
  float* residual = nullptr;
  float* pending = nullptr;
  /// With hyper-connections, the weight with which `pending` is added to each residual stream: one buffer for
  /// the output of the token mixer, and one for that of the feed-forward. Both are null with a single stream.
  float* mixer_weights = nullptr;
  float* feed_forward_weights = nullptr;
};

/// Temporary buffers that are used only within one layer, for up to `rows` tokens. `ngrams`, `attention`,
/// `delta`, `feed_forward` and `draft_input` are never live together, so they overlap in memory.
struct layer_scratch {
  layer_scratch() = default;
  layer_scratch(carver& room, const model_description& model, const backend_sizes& sizes, pass kind, int rows,
                int context);

  std::byte* workspace = nullptr;
  std::size_t workspace_size = 0;
  float* input = nullptr;         ///< The normed input of the sub-layer that is running.
  float* stream_mixes = nullptr;  ///< For a `sinkhorn_connection_op`.

  struct {
    float *embedding, *key, *value;
  } ngrams{};
  struct {
    float *query, *key, *value, *index_query, *index_key, *out;
    float *low_query, *index_gate, *index_weights;  ///< Only for latent attention.
  } attention{};
  struct {
    float *qkv, *z, *alpha, *beta, *out;
    float *low_alpha, *low_z;  ///< Only for a decay by channel.
  } delta{};
  struct {
    float *gate, *up, *logits, *shared_gate, *shared, *weights, *outputs;
    std::int32_t* selections;
    float *router_input, *experts_input;  ///< Only for `parallel_norms`.
  } feed_forward{};
  float* draft_input = nullptr;
  /// During a prefill that reaches offloaded KV pages, a device copy of the current layer's part of those
  /// pages (see `attention_op::staged`); otherwise null. It stays valid across all chunks of that layer.
  std::byte* staged = nullptr;
};

}  // namespace strata::detail
