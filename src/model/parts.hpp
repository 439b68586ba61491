#pragma once

// The parts that architectures are built from. Each function reads the keys or tensors of one part, under
// llama.cpp's names, into the description. A `block` is a reader for one layer: see `model_reader::in_layer`.

#include "reader.hpp"

namespace strata::detail {

/// The upper limit on every tensor dimension except the vocabulary.
inline constexpr int max_width = 1 << 17;

/// Reads the head counts, the head size and the RoPE size into the model's shape: those of full attention
/// and, if the layout has it, of sliding attention.
void read_attention_shapes(const model_reader& file, kv_format kv);
/// Copies the layout's settings into the description, and reads the sizes of the delta net and of the experts
/// if the layout has them.
void apply_layout(const model_reader& file);

/// Whether layer `index` of a hybrid model has a gated delta net rather than attention.
bool is_recurrent(const model_reader& file, int index);

attention_mixer read_attention(const model_reader& block, bool slides = false);
/// Reads the matrices `ffn_gate`, `ffn_up` and `ffn_down`, with `suffix` after each name.
dense_feed_forward read_glu(const model_reader& block, std::string_view suffix, std::string_view width_key);
delta_mixer read_delta(const model_reader& block);
/// Reads the scale of each matrix of each expert, as NVFP4 has, if the file has them.
void read_expert_scales(const model_reader& block, routed_feed_forward& routed);
routed_feed_forward read_routed_feed_forward(const model_reader& block);

/// Reads a pre-norm layer with a single residual stream: a norm, attention or a delta net, another norm, and
/// a dense or MoE feed-forward, as the model's shape calls for.
layer read_standard_layer(const model_reader& file, int index);
/// Reads the weights with which an MTP draft layer joins the next token's embedding to the residual.
draft_layer read_draft_input(const model_reader& block);
/// Reads an MTP draft layer like Qwen3.5's: a standard layer with attention, on the residual after the final
/// norm.
draft_layer read_standard_drafter(const model_reader& file, int index);
/// Reads the final RMS norm of a model with a single residual stream.
input_norm read_output_norm(const model_reader& file);

/// Reserves `bytes` in every sequence's recurrent state, and returns their offset.
std::size_t reserve_state(model_description& model, std::size_t bytes);
/// Reserves an attention layer's parts of the recurrent state and of the KV pages, and sets its offsets.
void reserve_cache(model_description& model, const attention_shape& shape, attention_mixer& mixer);

}  // namespace strata::detail
