#include "selftest/mixer_cases.hpp"

#include <cmath>

namespace strata::detail::selftest {

attention_shape attention_shape_of(int heads, int kv_heads, int size, kv_format kv, indexer_shape indexer) {
  return {.heads = heads,
          .kv_heads = kv_heads,
          .head_size = size,
          .rope_size = indexer.heads > 0 ? std::min(64, indexer.head_size) : size,
          .rope_adjacent = heads % 3 == 0 && indexer.heads == 0,
          .gated = size >= 128,
          .rope_gain = kv_heads == 1 ? 1.1F : 1,
          .scale = 2 / std::sqrt(static_cast<float>(size)),
          .epsilon = 1e-6F,
          .kv = kv,
          .indexer = indexer};
}

mixer_case<attention_op> attention_case(const attention_shape& shape, float index_reach) {
  random_source random(3);
  const int size = shape.head_size, index_size = std::max(shape.indexer.head_size, 1);
  std::vector<float> frequencies(shape.rope_size / 2);
  for (std::size_t i = 0; i < frequencies.size(); ++i)
    frequencies[i] = std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(frequencies.size()));
  return {.shape = {.attention = shape},
          .state_bytes = shape.state_bytes(),
          .page_bytes = shape.page_bytes(),
          .weights = {random.floats(size, 0.5F, 1), random.floats(size, 0.5F, 1),
                      random.floats(index_size, 0.5F, 1), random.floats(index_size, 0.5F, 1), frequencies},
          .inputs = {{shape.heads * size * (shape.gated ? 2 : 1), 2, false},
                     {shape.kv_heads * size, 2},
                     {shape.kv_heads * size},
                     {std::max(shape.indexer.heads, 1) * index_size, index_reach, false},
                     {index_size}},
          .out_width = shape.heads * size,
          .operation = [shape](const mixer_call& call) {
            const auto& [weights, inputs, out] = call;
            const bool normed = shape.head_size != 64;
            return attention_op{.shape = shape,
                                .state_offset = mixer_offset,
                                .page_offset = mixer_offset,
                                .query = out ? inputs[0] : nullptr,
                                .key = inputs[1],
                                .value = inputs[2],
                                .query_gain = normed ? weights[0] : nullptr,
                                .key_gain = normed ? weights[1] : nullptr,
                                .index_query = out ? inputs[3] : nullptr,
                                .index_key = inputs[4],
                                .index_query_gain = weights[2],
                                .index_key_gain = weights[3],
                                .frequencies = weights[4],
                                .out = out};
          }};
}

mixer_case<attention_op> sliding_case(attention_shape shape, int window) {
  shape.window = window;
  shape.norms_values = true;
  auto mixer = attention_case(shape);
  mixer.shape.sliding_attention = shape;
  mixer.weights.push_back(random_source(4).floats(shape.heads, 2, 3));
  mixer.operation = [plain = mixer.operation](const mixer_call& call) {
    attention_op op = plain(call);
    op.sinks = call.weights.back();
    return op;
  };
  return mixer;
}

namespace {

mixer_case<attention_op> choosing_exactly(kv_format kv, int block, int budget, bool offloads) {
  attention_shape shape = attention_shape_of(2, 1, 64, kv, {1, 96, block, budget});
  if (offloads) shape.offload = shape.offloading(1, 4, 1);
  auto mixer = attention_case(shape);
  std::fill(mixer.weights[2].begin(), mixer.weights[2].end() - 1, 0.0F);
  return mixer;
}

}  // namespace

mixer_case<attention_op> exact_choice_case(kv_format kv, int block, int budget) {
  return choosing_exactly(kv, block, budget, false);
}

mixer_case<attention_op> offloaded_case(kv_format kv, int block, int budget) {
  return choosing_exactly(kv, block, budget, true);
}

mixer_case<attention_op> latent_case(int heads, kv_format kv, int budget, bool offloads) {
  constexpr int size = 128, block = 4, index_heads = 1;
  attention_shape shape = attention_shape_of(heads, 1, 512, kv, {index_heads, size, block, budget});
  shape.latent = true;
  shape.rope_size = 0;
  if (offloads) shape.offload = shape.offloading(1, 4, 1);
  auto mixer = attention_case(shape);
  random_source random(5);
  std::fill(mixer.weights[3].begin(), mixer.weights[3].end() - 1, 0.0F);
  mixer.weights[4] = std::vector<float>(size);
  mixer.weights[4].back() = 0.3F;
  mixer.weights.push_back(random.floats(block * size));
  mixer.inputs.insert(mixer.inputs.end(), {{size, 2}, {index_heads, 1, false}});
  mixer.operation = [plain = mixer.operation](const mixer_call& call) {
    attention_op op = plain(call);
    op.index_query_gain = nullptr;
    op.index_key_bias = call.weights[4];  // In place of RoPE's frequencies.
    op.index_gate_bias = call.weights[5];
    op.index_gate = call.inputs[5];
    op.index_weights = call.inputs[6];
    op.index_epsilon = 1e-6F;
    return op;
  };
  return mixer;
}

mixer_case<delta_op> delta_case(const delta_shape& shape) {
  random_source random(1);
  const int heads = shape.value_heads, width = heads * shape.head_size;
  const int decays = shape.decays_by_channel() ? width : heads;
  return {.shape = {.delta = shape},
          .state_bytes = shape.state_bytes(),
          .weights = {random.floats(shape.channels() * shape.taps), random.floats(heads, 0.05F, -0.06F),
                      random.floats(decays, 1, shape.decays_by_channel() ? -40 : 0),
                      random.floats(shape.head_size, 0.5F, 1)},
          .inputs = {{shape.channels(), 2, true, shape.decays_by_channel() ? 3 : 1},
                     {width, 3},
                     {decays, shape.decays_by_channel() ? 30.0F : 3},
                     {heads, 3}},
          .out_width = width,
          .operation = [shape](const mixer_call& call) {
            const auto& [weights, inputs, out] = call;
            return delta_op{shape,      mixer_offset, inputs[0],  inputs[1],  inputs[2], inputs[3],
                            weights[0], weights[1],   weights[2], weights[3], out};
          }};
}

mixer_case<ngram_op> ngram_case(const stream_shape& streams, const ngram_shape& shape) {
  random_source random(2);
  const int total = streams.total();
  return {.shape = {.streams = streams, .ngram = shape},
          .state_bytes = ngram_shape::state_bytes(streams),
          .weights = {random.floats(total, 0.5F, 1), random.floats(total, 0.5F, 1),
                      random.floats(total, 0.5F, 1), random.floats(total * shape.taps)},
          .inputs = {{total}, {total}, {streams.width}},
          .operation = [=](const mixer_call& call) {
            const auto& [weights, inputs, out] = call;
            return ngram_op{streams,   shape,      mixer_offset, out,        inputs[1],
                            inputs[2], weights[0], weights[1],   weights[2], weights[3]};
          }};
}

}  // namespace strata::detail::selftest
