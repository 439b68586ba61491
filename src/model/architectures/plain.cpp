// The architectures with one residual stream. They differ only in their shapes.

#include "../architecture.hpp"

namespace strata::detail {
namespace {

void read_llama_shape(const model_reader& file) {
  file.model().shape.attention.rope_adjacent = true;
  if (file.count("expert_count", 0, max_experts, 0) > 0) read_expert_shape(file);
}

void read_granitemoe_shape(const model_reader& file) {
  read_llama_shape(file);
  model_description& model = file.model();
  model.embedding_scale = file.real("embedding_scale", 1);
  model.residual_scale = file.real("residual_scale", 1);
  model.logit_scale = 1 / file.real("logit_scale", 1);
}

void read_qwen3_shape(const model_reader& /*file*/) {}

void read_qwen35_shape(const model_reader& file) {
  file.model().shape.attention.gated = true;
  read_delta_shape(file);
}

void read_qwen35moe_shape(const model_reader& file) {
  read_qwen35_shape(file);
  read_expert_shape(file);
}

void read_qwen3next_shape(const model_reader& file) {
  read_qwen35moe_shape(file);
  file.model().shape.delta.heads_grouped = true;
}

}  // namespace

layer read_plain_layer(const model_reader& file, int index) {
  const model_shape& shape = file.model().shape;
  const model_reader block = file.in_layer(index);
  const bool hybrid = shape.delta.value_heads > 0;
  layer result;
  result.before_mixer = read_norm(block, "attn_norm");
  if (hybrid && is_recurrent(file, index)) {
    result.mixer = read_delta(block);
  } else {
    result.mixer = read_attention(block);
  }
  result.before_feed_forward = read_norm(block, hybrid ? "post_attention_norm" : "ffn_norm");
  if (shape.experts.count > 0) {
    result.feed_forward = read_routed_feed_forward(block);
  } else {
    result.feed_forward = read_dense_feed_forward(block);
  }
  return result;
}

const architecture llama{"llama", read_llama_shape, read_plain_layer, read_output_norm};
const architecture granitemoe{"granitemoe", read_granitemoe_shape, read_plain_layer, read_output_norm};
const architecture qwen3{"qwen3", read_qwen3_shape, read_plain_layer, read_output_norm};
const architecture qwen3moe{"qwen3moe", read_expert_shape, read_plain_layer, read_output_norm};
const architecture qwen3next{"qwen3next", read_qwen3next_shape, read_plain_layer, read_output_norm};
const architecture qwen35{"qwen35", read_qwen35_shape, read_plain_layer, read_output_norm};
const architecture qwen35moe{"qwen35moe", read_qwen35moe_shape, read_plain_layer, read_output_norm};

}  // namespace strata::detail
