#include "tensor_plan.hpp"

#include <set>
#include <utility>

#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail {
namespace {

using extents = std::vector<std::int64_t>;

std::string describe_shape(const extents& shape) {
  std::string text;
  for (const std::int64_t extent : shape) text += fmt::format("{}{}", text.empty() ? "" : " x ", extent);
  return quote(text);
}

/// Builds the plan. Shapes in this class are in PyTorch's order, with the row length last; GGUF's is the
/// reverse.
class tensor_planner {
 public:
  tensor_planner(const checkpoint_config& config, const safetensors& checkpoint)
      : config_(config), checkpoint_(checkpoint) {}

  std::vector<planned_tensor> plan() && {
    copy("token_embd", "model.embed_tokens.weight", {config_.vocabulary, config_.width});
    copy("output_norm", "model.norm.weight", {config_.width});
    if (has("lm_head.weight") || !config_.json["tie_word_embeddings"].flag(false))
      copy("output", "lm_head.weight", {config_.vocabulary, config_.width});
    for (std::int64_t layer = 0; layer < config_.layers; ++layer) {
      gguf_prefix_ = fmt::format("blk.{}.", layer);
      checkpoint_prefix_ = fmt::format("model.layers.{}.", layer);
      plan_attention();
      plan_feed_forward();
    }
    refuse_leftovers();
    return std::move(planned_);
  }

 private:
  void plan_attention() {
    copy("attn_norm", "input_layernorm.weight", {config_.width});
    copy_rotated("attn_q", "self_attn.q_proj.weight", config_.heads);
    copy_rotated("attn_k", "self_attn.k_proj.weight", config_.kv_heads);
    copy("attn_v", "self_attn.v_proj.weight", {config_.kv_heads * config_.head_size, config_.width});
    copy("attn_output", "self_attn.o_proj.weight", {config_.width, config_.heads * config_.head_size});
    if (!config_.family.norms_heads) return;
    copy("attn_q_norm", "self_attn.q_norm.weight", {config_.head_size});
    copy("attn_k_norm", "self_attn.k_norm.weight", {config_.head_size});
  }

  void plan_feed_forward() {
    const std::int64_t width = config_.width;
    const std::int64_t hidden = config_.hidden;
    const checkpoint_family& family = config_.family;
    copy("ffn_norm", "post_attention_layernorm.weight", {width});
    if (!config_.routed()) {
      copy("ffn_gate", "mlp.gate_proj.weight", {hidden, width});
      copy("ffn_up", "mlp.up_proj.weight", {hidden, width});
      copy("ffn_down", "mlp.down_proj.weight", {width, hidden});
      return;
    }
    copy("ffn_gate_inp", family.router, {config_.experts, width}).keeps_f32 = true;
    if (has("mlp.experts.0.gate_proj.weight")) {
      stack_experts("gate", hidden, width);
      stack_experts("up", hidden, width);
      stack_experts("down", width, hidden);
      return;
    }
    const stored_tensor* gate_up = take(family.joined_gate_up, {config_.experts, 2 * hidden, width});
    split_experts("ffn_gate_exps", gate_up, 0);
    split_experts("ffn_up_exps", gate_up, hidden);
    copy("ffn_down_exps", family.joined_down, {config_.experts, width, hidden});
  }

  planned_tensor& add(std::string_view name, const extents& shape) {
    planned_.push_back({.name = fmt::format("{}{}.weight", gguf_prefix_, name),
                        .shape = {shape.rbegin(), shape.rend()},
                        .keeps_f32 = shape.size() == 1});
    return planned_.back();
  }

  planned_tensor& copy(std::string_view name, std::string_view source, const extents& shape) {
    row_run all{.source = take(source, shape), .count = 1};
    for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) all.count *= shape[axis];
    planned_tensor& tensor = add(name, shape);
    tensor.rows = {all};
    return tensor;
  }

  /// Copies a Q or K projection. In a checkpoint, RoPE pairs row i of a head with row i + head_size / 2. For
  /// families whose GGUF uses adjacent pairs, the two halves of each head are interleaved.
  void copy_rotated(std::string_view name, std::string_view source, std::int64_t heads) {
    const std::int64_t size = config_.head_size;
    planned_tensor& tensor = copy(name, source, {heads * size, config_.width});
    if (!config_.family.interleaves_rope) return;
    const stored_tensor* stored = std::exchange(tensor.rows, {}).front().source;
    for (std::int64_t head = 0; head < heads; ++head)
      for (std::int64_t row = 0; row < size; ++row)
        tensor.rows.push_back({stored, head * size + row / 2 + row % 2 * (size / 2), 1});
  }

  void stack_experts(std::string_view part, std::int64_t rows, std::int64_t columns) {
    planned_tensor& tensor = add(fmt::format("ffn_{}_exps", part), {config_.experts, rows, columns});
    for (std::int64_t expert = 0; expert < config_.experts; ++expert)
      tensor.rows.push_back(
          {take(fmt::format("mlp.experts.{}.{}_proj.weight", expert, part), {rows, columns}), 0, rows});
  }

  void split_experts(std::string_view name, const stored_tensor* gate_up, std::int64_t first_row) {
    planned_tensor& tensor = add(name, {config_.experts, config_.hidden, config_.width});
    for (std::int64_t expert = 0; expert < config_.experts; ++expert)
      tensor.rows.push_back({gate_up, expert * 2 * config_.hidden + first_row, config_.hidden});
  }

  bool has(const std::string& source) const {
    return checkpoint_.tensors().contains(checkpoint_prefix_ + source);
  }

  const stored_tensor* take(std::string_view source, const extents& shape) {
    const std::string name = checkpoint_prefix_ + std::string(source);
    const auto found = checkpoint_.tensors().find(name);
    if (found == checkpoint_.tensors().end())
      fail("{} lacks the tensor {}, which its config.json calls for; download the whole checkpoint again",
           checkpoint_.folder().string(), name);
    const stored_tensor& stored = found->second;
    if (stored.shape != shape)
      fail("{} has {} in the shape {}, but config.json says {}; download the whole checkpoint again",
           stored.source->path().string(), name, describe_shape(stored.shape), describe_shape(shape));
    taken_.insert(&stored);
    return &stored;
  }

  void refuse_leftovers() const {
    for (const auto& [name, stored] : checkpoint_.tensors())
      if (!taken_.contains(&stored) && !name.ends_with("rotary_emb.inv_freq"))  // Recomputed from rope_theta.
        fail("{} has the tensor {}, which its config.json does not call for; use a GGUF of this model",
             stored.source->path().string(), quote(name));
  }

  const checkpoint_config& config_;
  const safetensors& checkpoint_;
  std::string gguf_prefix_;
  std::string checkpoint_prefix_;
  std::vector<planned_tensor> planned_;
  std::set<const stored_tensor*> taken_;
};

}  // namespace

std::vector<planned_tensor> plan_tensors(const checkpoint_config& config, const safetensors& checkpoint) {
  return tensor_planner(config, checkpoint).plan();
}

}  // namespace strata::detail
