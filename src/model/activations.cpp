#include "strata/model/activations.hpp"

#include <algorithm>

namespace strata::detail {

residual_buffers::residual_buffers(carver& room, const stream_shape& streams, int rows) : shape(streams) {
  const auto floats = [&](int width) { return room.take<float>(static_cast<std::size_t>(rows) * width); };
  residual = floats(shape.total());
  pending = floats(shape.width);
  if (shape.count == 1) return;
  mixer_weights = floats(shape.count);
  feed_forward_weights = floats(shape.count);
}

residual_buffers residual_buffers::from(int row) const {
  const auto skip = [&](float* rows, int width) {
    return rows ? rows + static_cast<std::size_t>(row) * width : rows;
  };
  residual_buffers rest = *this;
  rest.residual = skip(residual, shape.total());
  rest.pending = skip(pending, shape.width);
  rest.mixer_weights = skip(mixer_weights, shape.count);
  rest.feed_forward_weights = skip(feed_forward_weights, shape.count);
  return rest;
}

layer_scratch::layer_scratch(carver& room, const model_description& model, const backend_sizes& sizes,
                             pass kind, int rows, int context) {
  const auto floats = [&](int width) { return room.take<float>(static_cast<std::size_t>(rows) * width); };
  const model_shape& shape = model.shape;
  const int width = shape.streams.width;
  workspace_size = sizes.workspace_bytes(shape, kind, rows, context);
  workspace = room.take<std::byte>(workspace_size);
  input = floats(width);
  if (model.sinkhorn_rounds > 0) stream_mixes = floats(sinkhorn_connection_op::mix_count);
  const kv_offload_shape& offload = shape.attention.offload;
  if (const int last_page = (context - 1) / page_positions; kind == pass::prefill && offload.holds(last_page))
    staged = room.take<std::byte>((last_page + 1 - offload.first) * shape.attention.page_bytes());
  room.overlay(
      [&] {
        if (model.ngram_table.tensor)
          ngrams = {floats(model.ngram_width()), floats(shape.streams.total()), floats(width)};
      },
      [&] {
        const attention_shape &heads = shape.attention, &sliding = shape.sliding_attention;
        const int queries = heads.heads * std::max(heads.head_size, sliding.head_size);
        const int keys = std::max(heads.kv_heads * heads.head_size, sliding.kv_heads * sliding.head_size);
        attention = {floats(heads.gated ? 2 * queries : queries),
                     floats(keys),
                     floats(keys),
                     floats(heads.indexer.heads * heads.indexer.head_size),
                     floats(heads.indexer.head_size),
                     floats(queries)};
        if (!heads.latent) return;
        attention.low_query = floats(model.latent.query_rank);
        attention.index_gate = floats(heads.indexer.head_size);
        attention.index_weights = floats(heads.indexer.heads);
      },
      [&] {
        const int heads = shape.delta.value_heads;
        const int values = heads * shape.delta.head_size;
        const bool by_channel = shape.delta.decays_by_channel();
        delta = {floats(shape.delta.channels()), floats(values), floats(by_channel ? values : heads),
                 floats(heads), floats(values)};
        if (!by_channel) return;
        delta.low_alpha = floats(shape.delta.head_size);
        delta.low_z = floats(shape.delta.head_size);
      },
      [&] {
        const int selections = shape.experts.top_k;
        const std::size_t logit_sets = kind == pass::decode ? 1 + max_predictions : 1;
        feed_forward = {floats(model.feed_forward_width),
                        floats(model.feed_forward_width),
                        room.take<float>(logit_sets * logits_stride(shape.experts, rows)),
                        floats(1),
                        floats(width),
                        floats(selections),
                        floats(selections * width),
                        room.take<std::int32_t>(static_cast<std::size_t>(rows) * selections)};
        if (!model.has_post_norms || selections == 0) return;
        feed_forward.router_input = floats(width);
        feed_forward.experts_input = floats(width);
      },
      [&] {
        if (model.drafter) draft_input = floats(2 * shape.streams.total());
      });
}

}  // namespace strata::detail
