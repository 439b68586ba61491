#include "parts.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

constexpr int max_sliding_window = 1 << 17;

void read_delta_shape(const model_reader& file) {
  delta_shape& shape = file.model().shape.delta;
  shape.key_heads = file.count("ssm.group_count", 1, 256);
  shape.value_heads = file.count("ssm.time_step_rank", shape.key_heads, 256);
  shape.head_size = file.count("ssm.state_size", 32, 128);
  shape.taps = file.count("ssm.conv_kernel", 1, 8);
  shape.epsilon = file.model().shape.streams.epsilon;
  file.require(shape.value_heads % shape.key_heads == 0,
               "the delta net's number of value heads is not a multiple of that of key heads");
  file.require(128 % shape.head_size == 0, "the delta net's head size is not 32, 64 or 128");
}

void read_expert_shape(const model_reader& file) {
  expert_shape& shape = file.model().shape.experts;
  shape.width = file.model().shape.streams.width;
  shape.count = file.count("expert_count", 1, max_experts);
  shape.top_k = file.count("expert_used_count", 1, std::min(shape.count, max_top_k));
  // Ollama's converter writes this key, where llama.cpp's has `expert_weights_norm`.
  file.require(file.flag("norm_top_k_prob", true), "norm_top_k_prob is false");
  const bool own_key = file.has_key("expert_feed_forward_length");
  shape.inner = file.count(own_key ? "expert_feed_forward_length" : "feed_forward_length", 1, max_width);
}

dense_feed_forward read_dense_feed_forward(const model_reader& block) {
  return read_glu(block, "", "feed_forward_length");
}

constexpr std::string_view kv_heads_key = "attention.head_count_kv";

bool is_sliding(const model_reader& file, int index) {
  constexpr std::string_view pattern_key = "attention.sliding_window_pattern";
  const int period = file.layout().full_attention_period;
  if (period <= 0) return false;
  if (file.has_list(pattern_key)) return file.integers(pattern_key, index + 1)[index] != 0;
  return (index + 1) % file.count(pattern_key, 1, max_width, period) != 0;
}

/// Returns the KV heads of the sliding layers, or of the others. Gemma 4 gives them layer by layer, as does
/// Ollama's converter for a hybrid model, with 0 for a delta net.
int read_kv_heads(const model_reader& file, int heads, bool sliding) {
  if (!file.has_list(kv_heads_key)) return file.count(kv_heads_key, 1, heads, heads);
  const auto listed = file.integers(kv_heads_key, 1);
  std::vector<std::int64_t> by_layer;
  for (int index = 0; index < std::ssize(listed); ++index)
    if (is_sliding(file, index) == sliding) by_layer.push_back(listed[index]);
  if (by_layer.empty()) return heads;  // No layer has this shape.
  const std::int64_t most = std::ranges::max(by_layer);
  file.require(
      most >= 1 && most <= heads &&
          std::ranges::all_of(by_layer, [&](std::int64_t each) { return each == 0 || each == most; }),
      "attention.head_count_kv does not give every attention layer of a kind the same, valid number of "
      "heads");
  return static_cast<int>(most);
}

attention_shape read_attention_shape(const model_reader& file, kv_format kv, bool sliding) {
  const stream_shape& streams = file.model().shape.streams;
  const model_layout& layout = file.layout();
  const auto key = [&](const std::string& name) {
    return sliding && file.has_key(name + "_swa") ? name + "_swa" : name;
  };
  attention_shape shape{.rope_adjacent = layout.rope_adjacent_pairs,
                        .gated = layout.gated_attention,
                        .epsilon = streams.epsilon,
                        .kv = kv,
                        .norms_values = layout.value_norm};
  shape.heads = file.count("attention.head_count", 1, 256);
  shape.kv_heads = read_kv_heads(file, shape.heads, sliding);
  shape.head_size = file.count(key("attention.key_length"), 1, max_width, streams.width / shape.heads);
  file.require(shape.heads % shape.kv_heads == 0,
               "the number of query heads is not a multiple of that of KV heads");
  file.require(
      shape.head_size % 32 == 0 && shape.head_size >= 32 && shape.head_size <= max_head_size,
      fmt::format("the head size {} is not a multiple of 32 up to {}", shape.head_size, max_head_size));
  file.require(file.count(key("attention.value_length"), 1, max_width, shape.head_size) == shape.head_size,
               "attention.value_length differs from the key length");
  shape.rope_size = file.count(key("rope.dimension_count"), 0, shape.head_size, shape.head_size);
  file.require(shape.rope_size % 2 == 0, "rope.dimension_count is odd");
  const float usual_scale = 1 / std::sqrt(static_cast<float>(shape.head_size));
  shape.scale =
      file.real("attention.scale", layout.attention_scale > 0 ? layout.attention_scale : usual_scale);
  if (sliding) shape.window = file.count("attention.sliding_window", 1, max_sliding_window);
  return shape;
}

/// Ollama's converter may store Qwen3-Next under Qwen3.5's name, with the value heads in their original
/// order. It marks the files in which it has reordered them as llama.cpp does.
void require_reordered_heads(const model_reader& file) {
  if (file.has_list(kv_heads_key) && !file.flag("ssm.v_head_reordered", false))
    fail(
        "{} has Ollama's layout without ssm.v_head_reordered, so the order of its delta net's heads is "
        "unknown; use a GGUF from llama.cpp's converter",
        file.source().keys().origin());
}

input_norm read_norm(const model_reader& file, std::string_view name) {
  return {.gain = file.floats(name, file.model().shape.streams.width)};
}

void read_post_norms(const model_reader& block, layer& into) {
  into.mixer_output_gain = read_norm(block, "post_attention_norm").gain;
  into.feed_forward_output_gain = read_norm(block, "post_ffw_norm").gain;
  if (block.has("layer_output_scale")) into.output_scale = block.read_floats("layer_output_scale", 1).front();
  block.require(std::isfinite(into.output_scale), "a layer_output_scale is not finite");
}

parallel_norms read_parallel_norms(const model_reader& block) {
  return {.router_gain = read_norm(block, "ffn_gate_inp.scale").gain,
          .experts_gain = read_norm(block, "pre_ffw_norm_2").gain,
          .router_scale = 1 / std::sqrt(static_cast<float>(block.model().shape.streams.width)),
          .dense_output_gain = read_norm(block, "post_ffw_norm_1").gain,
          .experts_output_gain = read_norm(block, "post_ffw_norm_2").gain};
}

layer read_standard_block(const model_reader& block, bool recurrent, bool slides = false) {
  layer result;
  result.mixer_norm = read_norm(block, "attn_norm");
  if (recurrent) {
    result.mixer = read_delta(block);
  } else {
    result.mixer = read_attention(block, slides);
  }
  result.feed_forward_norm = read_norm(block, "ffn_norm");
  if (block.model().shape.experts.count > 0) {
    result.feed_forward = read_routed_feed_forward(block);
  } else {
    result.feed_forward = read_dense_feed_forward(block);
  }
  if (block.model().has_post_norms) read_post_norms(block, result);
  return result;
}

}  // namespace

std::size_t reserve_state(model_description& model, std::size_t bytes) {
  return std::exchange(model.state_bytes, model.state_bytes + bytes);
}

void reserve_cache(model_description& model, const attention_shape& shape, attention_mixer& mixer) {
  mixer.state_offset = reserve_state(model, shape.state_bytes());
  if (shape.window == 0)
    mixer.page_offset = std::exchange(model.page_bytes, model.page_bytes + shape.page_bytes());
}

dense_feed_forward read_glu(const model_reader& block, std::string_view suffix, std::string_view width_key) {
  model_description& model = block.model();
  const int width = model.shape.streams.width;
  const int inner = block.count(width_key, 1, max_width);
  model.feed_forward_width = std::max(model.feed_forward_width, inner);
  return {block.matrix(fmt::format("ffn_gate{}", suffix), width, inner),
          block.matrix(fmt::format("ffn_up{}", suffix), width, inner),
          block.matrix(fmt::format("ffn_down{}", suffix), inner, width)};
}

void read_attention_shapes(const model_reader& file, kv_format kv) {
  model_shape& shape = file.model().shape;
  shape.attention = read_attention_shape(file, kv, false);
  if (file.layout().full_attention_period > 0) shape.sliding_attention = read_attention_shape(file, kv, true);
}

void apply_layout(const model_reader& file) {
  const model_layout& layout = file.layout();
  model_description& model = file.model();
  for (const float scale : {layout.embedding_scale, layout.residual_scale, layout.logit_scale})
    file.require(std::isfinite(scale) && scale > 0,
                 "its embedding, residual or logit scale is not finite and positive");
  model.embedding_scale = layout.embedding_scale;
  model.residual_scale = layout.residual_scale;
  model.logit_scale = layout.logit_scale;
  for (const float setting : {layout.attention_scale, layout.logit_cap})
    file.require(std::isfinite(setting) && setting >= 0,
                 "its attention scale or logit cap is negative or not finite");
  if (layout.parallel_feed_forward && !(layout.moe && layout.post_norms))
    fail<usage_error>("the layout of {} has parallel_feed_forward; set moe and post_norms too",
                      model.architecture);
  model.logit_cap = layout.logit_cap;
  model.has_post_norms = layout.post_norms;
  model.shape.experts.activation = layout.activation;  // The dense feed-forwards use it too.
  if (layout.delta_net) {
    read_delta_shape(file);
    model.shape.delta.heads_grouped = layout.delta_heads_grouped;
    if (!layout.delta_heads_grouped) require_reordered_heads(file);
  }
  if (layout.moe) read_expert_shape(file);
}

bool is_recurrent(const model_reader& file, int index) {
  if (file.has_key("attention.recurrent_layers"))
    return file.integers("attention.recurrent_layers", index + 1)[index] != 0;
  if (file.has_list(kv_heads_key)) return file.integers(kv_heads_key, index + 1)[index] == 0;
  return (index + 1) % file.count("full_attention_interval", 1, max_width, 4) != 0;
}

attention_mixer read_attention(const model_reader& block, bool slides) {
  model_description& model = block.model();
  const model_layout& layout = block.layout();
  const attention_shape& shape = slides ? model.shape.sliding_attention : model.shape.attention;
  const int width = model.shape.streams.width;

  const int queries = shape.heads * shape.head_size * (shape.gated ? 2 : 1);
  const int keys = shape.kv_heads * shape.head_size;
  attention_mixer mixer{.slides = slides};
  mixer.query = block.matrix("attn_q", width, queries);
  mixer.key = block.matrix("attn_k", width, keys);
  if (!layout.keys_as_values || block.has("attn_v")) mixer.value = block.matrix("attn_v", width, keys);
  mixer.output = block.matrix("attn_output", shape.heads * shape.head_size, width);
  if (layout.biases) {
    mixer.query_bias = block.floats("attn_q.bias", queries);
    mixer.key_bias = block.floats("attn_k.bias", keys);
    if (mixer.value) mixer.value_bias = block.floats("attn_v.bias", keys);
    mixer.output_bias = block.floats("attn_output.bias", width);
  }
  if (layout.attention_sinks) mixer.sinks = block.floats("attn_sinks", shape.heads);
  if (block.has("attn_q_norm")) {
    mixer.query_gain = block.floats("attn_q_norm", shape.head_size);
    mixer.key_gain = block.floats("attn_k_norm", shape.head_size);
  }
  if (const indexer_shape& indexer = shape.indexer; indexer.heads > 0) {
    mixer.index_query = block.matrix("indexer.q_proj", width, indexer.heads * indexer.head_size);
    mixer.index_key = block.matrix("indexer.k_proj", width, indexer.head_size);
    mixer.index_query_gain = block.floats("indexer.q_norm", indexer.head_size);
    mixer.index_key_gain = block.floats("indexer.k_norm", indexer.head_size);
  }
  reserve_cache(model, shape, mixer);
  return mixer;
}

delta_mixer read_delta(const model_reader& block) {
  model_description& model = block.model();
  const delta_shape& shape = model.shape.delta;
  const int width = model.shape.streams.width;
  const int heads = shape.value_heads;
  const int values = heads * shape.head_size;

  delta_mixer mixer;
  std::tie(mixer.qkv, mixer.z) =
      block.pair("attn_qkv", "attn_gate", "attn_qkv_gate", width, shape.channels(), values);
  if (block.has("ssm_ba")) {
    // The rows are grouped by key head: the betas of its value heads, and then their alphas.
    const int ratio = heads / shape.key_heads;
    mixer.beta = block.part("ssm_ba", width, 2 * heads, heads, {0, ratio, 2 * ratio});
    mixer.alpha = block.part("ssm_ba", width, 2 * heads, heads, {ratio, ratio, 2 * ratio});
  } else {
    std::tie(mixer.beta, mixer.alpha) =
        block.pair("ssm_beta", "ssm_alpha", "ssm_beta_alpha", width, heads, heads);
  }
  mixer.conv = block.floats("ssm_conv1d", shape.taps, shape.channels());
  mixer.decay = block.floats("ssm_a", heads);
  mixer.alpha_bias =
      block.floats(block.has("ssm_dt") ? "ssm_dt" : "ssm_dt.bias", heads);  // Ollama omits `.bias`.
  mixer.gain = block.floats("ssm_norm", shape.head_size);
  mixer.output = block.matrix("ssm_out", values, width);
  mixer.state_offset = reserve_state(model, shape.state_bytes());
  return mixer;
}

void read_expert_scales(const model_reader& block, routed_feed_forward& routed) {
  // The converter leaves out a tensor of ones.
  const auto scales = [&](std::string_view name) {
    return block.has(name) ? block.floats(name, block.stored_experts()) : weight_id{};
  };
  routed.gate_scales = scales("ffn_gate_exps.scale");
  routed.up_scales = scales("ffn_up_exps.scale");
  routed.expert_scales = scales("ffn_down_exps.scale");
}

routed_feed_forward read_routed_feed_forward(const model_reader& block) {
  const expert_shape& shape = block.model().shape.experts;
  const int stored = block.stored_experts();
  routed_feed_forward routed{
      .router = stored == shape.count
                    ? block.matrix("ffn_gate_inp", shape.width, stored)
                    : block.part("ffn_gate_inp", shape.width, stored, shape.count, {0, shape.count, stored}),
      .moe_layer = block.experts()};
  if (block.layout().biases) {
    routed.router_bias = block.floats("ffn_gate_inp.bias", shape.count);
    routed.gate_biases = block.floats("ffn_gate_exps.bias", shape.inner, shape.count);
    routed.up_biases = block.floats("ffn_up_exps.bias", shape.inner, shape.count);
    routed.down_biases = block.floats("ffn_down_exps.bias", shape.width, shape.count);
  } else {
    read_expert_scales(block, routed);
  }
  if (block.layout().parallel_feed_forward) {
    routed.parallel = read_parallel_norms(block);
    routed.shared = read_dense_feed_forward(block);
    block.require(static_cast<bool>(routed.expert_scales), "a layer lacks the tensor ffn_down_exps.scale");
  } else if (block.has("ffn_gate_shexp")) {
    routed.shared_gate = block.matrix("ffn_gate_inp_shexp", shape.width, 1);
    routed.shared = read_glu(block, "_shexp", "expert_shared_feed_forward_length");
  }
  return routed;
}

layer read_standard_layer(const model_reader& file, int index) {
  return read_standard_block(file.in_layer(index),
                             file.model().shape.delta.value_heads > 0 && is_recurrent(file, index),
                             is_sliding(file, index));
}

draft_layer read_draft_input(const model_reader& block) {
  model_shape& shape = block.model().shape;
  const stream_shape& streams = shape.streams;
  shape.widest_input = std::max(shape.widest_input, 2 * streams.total());
  return {.join = block.matrix("nextn.eh_proj", 2 * streams.width, streams.width),
          .embedding_gain = block.floats("nextn.enorm", streams.width),
          .residual_gain = block.floats("nextn.hnorm", streams.total())};
}

draft_layer read_standard_drafter(const model_reader& file, int index) {
  const model_reader block = file.in_layer(index);
  draft_layer drafter = read_draft_input(block);
  drafter.reads_normed_residual = true;
  drafter.body = read_standard_block(block, false);
  drafter.head_norm = block.has("nextn.shared_head_norm") ? read_norm(block, "nextn.shared_head_norm")
                                                          : file.model().head_norm;
  return drafter;
}

input_norm read_output_norm(const model_reader& file) { return read_norm(file, "output_norm"); }

}  // namespace strata::detail
