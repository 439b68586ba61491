// Z.ai's GLM-5.3-Flash: four residual streams joined by Sinkhorn connections, delta nets with a decay for
// each channel (KDA), sparse latent attention (MLA) without RoPE, and a sigmoid router. A `model_layout`
// cannot express all that, so this file reads its own layers.

#include <algorithm>
#include <cmath>

#include "../registry.hpp"
#include "built_in.hpp"

namespace strata::detail {
namespace {

/// The kernels for KDA exist for this head size alone.
constexpr int kda_head_size = 128;

model_layout layout(const model_keys& /*keys*/) { return {.moe = true}; }

int latent_head_size(const model_reader& file, std::string_view key) {
  const int size = file.count(key, 32, max_head_size);
  file.require(size % 32 == 0, "a head size of its latent attention is not a multiple of 32");
  return size;
}

void read_latent_shape(const model_reader& file) {
  model_description& model = file.model();
  attention_shape& shape = model.shape.attention;
  latent_sizes& sizes = model.latent;
  file.require(shape.kv_heads == 1 && shape.rope_size == 0,
               "its latent attention has RoPE or several KV heads");
  file.count("attention.kv_lora_rank", shape.head_size, shape.head_size);
  sizes.query_rank = file.count("attention.q_lora_rank", 8, max_width);
  sizes.query_head = latent_head_size(file, "attention.key_length_mla");
  sizes.value_head = latent_head_size(file, "attention.value_length_mla");
  file.require(std::max(sizes.query_head, sizes.value_head) <= shape.head_size,
               "its heads are larger than their latent");
  sizes.index_epsilon = file.real("attention.layer_norm_epsilon", 1e-6F);
  shape.latent = true;
  shape.scale = 1 / std::sqrt(static_cast<float>(sizes.query_head));
  model.shape.head_input = shape.head_size;

  indexer_shape& indexer = shape.indexer;
  indexer.heads = file.count("attention.indexer.head_count", 1, 64);
  indexer.head_size = file.count("attention.indexer.key_length", 32, 128);
  indexer.block = file.count("attention.indexer.kpool", 2, 8);
  indexer.budget = file.count("attention.indexer.top_k", indexer.block, 1 << 14) / indexer.block;
  file.require(indexer.head_size % 32 == 0 && 8 % indexer.block == 0,
               "the indexer's head size is not a multiple of 32, or its pool is not 2, 4 or 8");
  file.require(file.flag("attention.indexer.kpool_select_tail", true),
               "its indexer drops the incomplete pool");
}

/// Returns the limit on the GLUs' inputs. The keys give it by layer.
float read_glu_limit(const model_reader& file) {
  const auto layers = static_cast<std::size_t>(file.count("block_count", 1, max_width) -
                                               file.count("nextn_predict_layers", 0, max_width, 0));
  const double limit = file.reals("swiglu_clamp_exp", 1).front();
  for (const char* key : {"swiglu_clamp_exp", "swiglu_clamp_shexp"})
    file.require(limit > 0 && std::ranges::all_of(file.reals(key, layers).first(layers),
                                                  [&](double each) { return each == limit; }),
                 "its SwiGLU limits are not one positive number");
  return static_cast<float>(limit);
}

void read_extra_shape(const model_reader& file) {
  model_description& model = file.model();
  constexpr int streams = sinkhorn_connection_op::streams;
  model.shape.streams.count = file.count("hyper_connection.count", streams, streams);
  model.sinkhorn_rounds = file.count("hyper_connection.sinkhorn_iterations", 1, 100);
  model.sinkhorn_epsilon = file.real("hyper_connection.epsilon");
  read_latent_shape(file);

  const int heads = model.shape.attention.heads;
  model.shape.delta = {
      .key_heads = heads,
      .value_heads = heads,
      .head_size = file.count("kda.head_dim", kda_head_size, kda_head_size),
      .taps = file.count("ssm.conv_kernel", 1, 4),
      .sigmoid_gate = true,
      .epsilon = model.shape.streams.epsilon,
      .least_log_decay = static_cast<float>(file.source().keys().real(file.use_key("kda.gate_lower_bound")))};
  file.require(model.shape.delta.decays_by_channel() && std::isfinite(model.shape.delta.least_log_decay),
               "kda.gate_lower_bound is not a negative number");

  constexpr int sigmoid_gating = 2;
  file.count("expert_gating_func", sigmoid_gating, sigmoid_gating);
  file.count("expert_shared_count", 1, 1);
  model.routed_scale = file.real("expert_weights_scale", 1);
  model.shape.experts.activation = {glu::swiglu, read_glu_limit(file)};
}

input_norm read_connection(const model_reader& block, const std::string& name) {
  const stream_shape& streams = block.model().shape.streams;
  constexpr int count = sinkhorn_connection_op::mix_count;
  return {.gain = block.floats(name + "_norm", streams.width),
          .mixes = block.matrix("hc_" + name + "_fn", streams.total(), count),
          .mix_scales = block.floats("hc_" + name + "_scale", 3),
          .mix_bases = block.floats("hc_" + name + "_base", count)};
}

delta_mixer read_kda(const model_reader& block) {
  model_description& model = block.model();
  const delta_shape& shape = model.shape.delta;
  const int width = model.shape.streams.width, size = shape.head_size, values = shape.value_heads * size;
  delta_mixer mixer;
  mixer.qkv = block.matrix("attn_q", width, values);
  mixer.key = block.matrix("attn_k", width, values);
  mixer.value = block.matrix("attn_v", width, values);
  mixer.alpha_down = block.matrix("ssm_f_a", width, size);
  mixer.alpha = block.matrix("ssm_f_b", size, values);
  mixer.z_down = block.matrix("ssm_g_a", width, size);
  mixer.z = block.matrix("ssm_g_b", size, values);
  mixer.beta = block.matrix("ssm_beta", width, shape.value_heads);
  // Weights are placed in the order in which they are read, and these need no padding, so the three become
  // one.
  static_assert(sizeof(float) * kda_head_size % device_alignment == 0);
  mixer.conv = block.planes("ssm_conv1d_q", shape.taps, 1, values, true);
  block.planes("ssm_conv1d_k", shape.taps, 1, values, true);
  block.planes("ssm_conv1d_v", shape.taps, 1, values, true);
  mixer.decay = block.floats("ssm_a", shape.value_heads);
  mixer.alpha_bias = block.floats("ssm_dt.bias", values);
  mixer.gain = block.floats("ssm_norm", size);
  mixer.output = block.matrix("attn_output", values, width);
  mixer.state_offset = reserve_state(model, shape.state_bytes());
  return mixer;
}

attention_mixer read_latent_attention(const model_reader& block) {
  model_description& model = block.model();
  const attention_shape& shape = model.shape.attention;
  const indexer_shape& indexer = shape.indexer;
  const latent_sizes& sizes = model.latent;
  const int width = model.shape.streams.width;
  attention_mixer mixer;
  mixer.latent = {.query_down = block.matrix("attn_q_a", width, sizes.query_rank),
                  .query_down_gain = block.floats("attn_q_a_norm", sizes.query_rank),
                  .key_up = block.planes("attn_k_b", sizes.query_head, shape.head_size, shape.heads, false),
                  .value_up = block.planes("attn_v_b", shape.head_size, sizes.value_head, shape.heads, false),
                  .index_gate = block.matrix("indexer_compressor_gate", width, indexer.head_size),
                  .index_gate_bias = block.floats("indexer_compressor_ape", indexer.head_size, indexer.block),
                  .index_key_bias = block.floats("indexer.k_norm.bias", indexer.head_size),
                  .index_weights = block.matrix("indexer.proj", width, indexer.heads)};
  mixer.query = block.matrix("attn_q_b", sizes.query_rank, shape.heads * sizes.query_head);
  mixer.key = block.matrix("attn_kv_a_mqa", width, shape.head_size);
  mixer.key_gain = block.floats("attn_kv_a_norm", shape.head_size);
  mixer.output = block.matrix("attn_output", shape.heads * sizes.value_head, width);
  mixer.index_query = block.matrix("indexer.attn_q_b", sizes.query_rank, indexer.heads * indexer.head_size);
  mixer.index_key = block.matrix("indexer.attn_k", width, indexer.head_size);
  mixer.index_key_gain = block.floats("indexer.k_norm", indexer.head_size);
  reserve_cache(model, shape, mixer);
  return mixer;
}

routed_feed_forward read_experts(const model_reader& block) {
  const expert_shape& shape = block.model().shape.experts;
  routed_feed_forward routed{.router = block.matrix("ffn_gate_inp", shape.width, shape.count),
                             .moe_layer = block.experts(),
                             .shared = read_glu(block, "_shexp", "expert_feed_forward_length"),
                             .router_bias = block.floats("exp_probs_b.bias", shape.count),
                             .sigmoid_router = true};
  read_expert_scales(block, routed);
  return routed;
}

layer read_layer(const model_reader& file, int index) {
  const model_reader block = file.in_layer(index);
  layer result;
  result.mixer_norm = read_connection(block, "attn");
  const bool recurrent = file.integers("attention.head_count_kv", index + 1)[index] == 0;
  if (file.has_key("attention.indexer.types"))
    file.require(file.integers("attention.indexer.types", index + 1)[index] != 0 || recurrent,
                 "a layer reuses the selection of an earlier layer's indexer");
  if (recurrent) {
    result.mixer = read_kda(block);
  } else {
    result.mixer = read_latent_attention(block);
  }
  result.feed_forward_norm = read_connection(block, "ffn");
  if (index < file.count("leading_dense_block_count", 0, max_width, 0)) {
    result.feed_forward = read_glu(block, "", "feed_forward_length");
  } else {
    result.feed_forward = read_experts(block);
  }
  return result;
}

}  // namespace

architecture glm5_next_architecture() { return {"glm5-next", layout, read_extra_shape, read_layer}; }

}  // namespace strata::detail
