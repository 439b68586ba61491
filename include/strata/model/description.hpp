#pragma once

// A model as plain data: its layers, their sizes, and where each weight is in its GGUF files. No weights are
// loaded here. The files under src/model/architectures say how a GGUF becomes such a description, and
// model/forward.hpp runs it.

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "strata/backend/expert_operations.hpp"
#include "strata/core/ids.hpp"
#include "strata/gguf/model_file.hpp"
#include "strata/model/vision/description.hpp"
#include "strata/options.hpp"
#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// An index into `model_description::weights`. It is false if the model does not have the weight.
struct weight_id {
  int index = -1;

  explicit operator bool() const { return index >= 0; }
};

/// Selects one matrix's rows from a tensor that fuses several matrices: `run` consecutive rows starting at
/// row `first`, then the same number `stride` rows later, and so on until the matrix is complete.
struct row_slice {
  int first = 0;
  int run = 0;
  int stride = 0;
};

/// Where one weight, other than a routed expert's, is in the files, and the shape that it has once loaded.
struct weight_source {
  const model_file* file = nullptr;
  const tensor_info* tensor = nullptr;
  matrix shape;  ///< Format and size only; its data pointer is null.
  row_slice rows;
  bool as_floats = false;  ///< Dequantise it to float32 on loading, as for norm weights.
};

/// The weights that turn the residual into the input of a sub-layer or of the head. With only `gain`, this is
/// an RMS norm. With `down` and `up` it is a hyper-connection, which blends several residual streams;
/// `inject` then computes how much of the sub-layer's output is added to each stream.
struct input_norm {
  weight_id gain, down, up, inject;
  /// Several streams without `down` have a `sinkhorn_connection_op`, with these weights except before the
  /// head.
  weight_id mixes, mix_scales, mix_bases;
};

/// The further weights of latent attention. The mixer's `query` and `index_query` read the normed output of
/// `query_down`. `key_up` then takes each query head into the latent space, and `value_up` its output back.
struct latent_weights {
  weight_id query_down, query_down_gain, key_up, value_up;
  weight_id index_gate, index_gate_bias, index_key_bias, index_weights;
};

/// The sizes around latent attention. The latent's own is `attention_shape::head_size`, which no head
/// exceeds.
struct latent_sizes {
  int query_rank = 0, query_head = 0, value_head = 0;
  float index_epsilon = 0;
};

/// An attention sub-layer. The Q and K norms (`_gain`), biases and sinks are optional. Without `value`, the
/// keys' projection also gives the values. Only sparse attention has the `index_` weights. The offsets locate
/// this layer's bytes within a sequence's recurrent state and within a KV page.
struct attention_mixer {
  weight_id query, key, value, output, query_gain, key_gain;
  weight_id index_query, index_key, index_query_gain, index_key_gain;
  std::size_t state_offset = 0;
  std::size_t page_offset = 0;
  weight_id query_bias, key_bias, value_bias, output_bias, sinks;
  /// It has the shape `model_shape::sliding_attention`, and no part in the KV pages.
  bool slides = false;
  latent_weights latent;
};

/// A gated delta net (linear attention) sub-layer; `delta_op` defines what each weight does. `state_offset`
/// locates its bytes within a sequence's recurrent state.
struct delta_mixer {
  weight_id qkv, z, alpha, beta, conv, decay, alpha_bias, gain, output;
  std::size_t state_offset = 0;
  /// Only with a decay by channel. `qkv` then gives the queries alone, and `alpha` and `z` read the outputs
  /// of their `_down` matrices, which have a head's size.
  weight_id key, value, alpha_down, z_down;
};

/// A feed-forward with the GLU `model_description::activation`.
struct dense_feed_forward {
  weight_id gate, up, down;
};

/// The further norms of an MoE layer whose dense feed-forward is a branch of its own, as in Gemma 4. The
/// layer's `feed_forward_norm` then gives only the dense branch its input.
struct parallel_norms {
  weight_id router_gain, experts_gain;
  float router_scale = 1;  ///< Multiplies the router's input.
  weight_id dense_output_gain, experts_output_gain;
};

/// An MoE layer. Its routed experts are in `model_description::experts`, at the index `moe_layer`.
struct routed_feed_forward {
  weight_id router;
  /// The routers of the MoE layers that are `prediction_distances` after this one, where the stage has such
  /// layers. Applying them to this layer's input predicts which experts to prefetch.
  std::array<weight_id, max_predictions> later_routers{}, later_router_biases{};
  int moe_layer = 0;
  dense_feed_forward shared;  ///< The shared expert or the `parallel` dense branch, if there is one.
  weight_id shared_gate;
  weight_id router_bias;
  weight_id gate_biases, up_biases, down_biases, expert_scales;  ///< Each has a row for every expert.
  weight_id gate_scales, up_scales;  ///< Like `expert_scales`, which scale the down matrices.
  std::optional<parallel_norms> parallel;
  bool sigmoid_router =
      false;  ///< `router_bias` then only steers the selection: see `routed_layer::score_biases`.
};

/// The weights that add a token's n-gram embedding to the residual before a layer; see `ngram_op`.
struct ngram_injection {
  weight_id key, value, key_gain, query_gain, conv_gain, conv;
  std::size_t state_offset = 0;
};

/// A byte range within one sequence's recurrent state.
struct state_range {
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

struct layer {
  state_range state;
  std::optional<ngram_injection> ngrams;
  input_norm mixer_norm;
  std::variant<attention_mixer, delta_mixer> mixer;
  input_norm feed_forward_norm;
  std::variant<dense_feed_forward, routed_feed_forward> feed_forward;
  /// The gains of the norms on the sub-layers' outputs, if the model has `has_post_norms`.
  weight_id mixer_output_gain, feed_forward_output_gain;
  float output_scale = 1;  ///< With those norms, multiplies the residual at the layer's end.
};

/// The multi-token prediction (MTP) layer, used for speculative decoding. From the main model's final
/// residual and the next token, it drafts the token after that.
struct draft_layer {
  weight_id join, embedding_gain, residual_gain;
  bool norm_by_stream = false;
  /// It reads the residual after the final norm, as in Qwen3.5, rather than before it, as in Flash-Next.
  bool reads_normed_residual = false;
  /// It scores only this many tokens with the output head: see `shortlist_op`. Zero if it scores all.
  int shortlist = 0;
  /// Where the main model's final residual for the sequence's latest token is saved, as input for the next
  /// draft.
  state_range tail;
  layer body;
  input_norm head_norm;
};

/// An embedding table. It is never loaded as a whole: the few rows that each token needs are read from the
/// file.
struct lookup_table {
  const model_file* file = nullptr;
  const tensor_info* tensor = nullptr;

  std::size_t row_bytes() const { return bytes_of(tensor->format, tensor->shape[0]); }
};

/// The parameters of the hash that maps a token and its predecessors to rows of the n-gram table. Each n-gram
/// length from 2 up has `heads_per_order` heads, and each head selects one row.
struct ngram_hash {
  token_id end_of_text = 0;
  int heads_per_order = 0;
  std::vector<std::uint64_t> multipliers;     ///< One for each token of the longest n-gram.
  std::vector<std::uint64_t> offsets, sizes;  ///< Each head's first row in the table, and its row count.
};

/// A whole model, or the layers of one stage. "Trunk" means the main model, without the MTP draft layer.
struct model_description {
  std::vector<std::shared_ptr<const model_file>> files;
  std::string architecture;
  std::vector<std::string> warnings;

  model_shape shape;
  int context = 0;  ///< The context length that the engine will run with, in tokens.
  int trained_length = 0;
  int feed_forward_width = 0;  ///< The largest inner size of a dense feed-forward or shared expert.
  float embedding_scale = 1, residual_scale = 1, logit_scale = 1;
  std::vector<float> rope_frequencies;
  std::vector<float> sliding_rope_frequencies;  ///< For the layers with a sliding window.
  float routed_scale = 1;                       ///< Multiplies the routed experts' weights.
  latent_sizes latent;
  int sinkhorn_rounds = 0;
  float sinkhorn_epsilon = 0;
  /// Sub-layers norm their outputs and add them to the residual at once, so none is ever pending.
  bool has_post_norms = false;
  float logit_cap = 0;

  lookup_table embedding;
  lookup_table ngram_table;  ///< Its tensor is null if the model has no n-gram embedding.
  ngram_hash hash;
  std::vector<layer> layers;
  int first_layer = 0;  ///< The index of `layers[0]` in the whole model; above 0 in later stages.
  input_norm head_norm;
  weight_id head;  ///< The LM head. When the layers are split, only the last stage has it.
  std::optional<draft_layer> drafter;
  /// The vision tower, if `engine_options::mmproj_file` names one. The first stage runs it.
  std::optional<vision_description> vision;

  std::vector<weight_source> weights;
  expert_catalogue experts;
  std::size_t state_bytes = 0;  ///< The size of one sequence's recurrent state, without its KV cache.
  /// The size of one KV page, summed over the attention layers.
  std::size_t page_bytes = 0;

  /// Whether the context exceeds the trained length, in which case YaRN has changed the RoPE frequencies.
  bool is_stretched() const { return context > trained_length; }

  /// The vision tower if this is a whole model or its first stage, and otherwise null.
  const vision_description* own_tower() const { return vision && first_layer == 0 ? &*vision : nullptr; }

  /// The number of MoE layers in the main model. The draft layer's experts, if any, come last in `experts`.
  int trunk_moe_layers() const {
    return static_cast<int>(experts.size()) - (drafter && !experts.empty() ? 1 : 0);
  }

  /// The feed-forwards of the MoE layers, including the draft layer's.
  std::vector<const routed_feed_forward*> routed_feed_forwards() const;

  /// The length of one token's n-gram embedding in floats: one table row for each hash head.
  int ngram_width() const {
    return ngram_table.tensor ? static_cast<int>(ngram_table.tensor->shape[0] * hash.sizes.size()) : 0;
  }
};

/// Reads and checks a model's metadata and tensor shapes. Throws `error` if its architecture is neither built
/// in nor registered, or if the metadata and the tensors disagree.
model_description describe_model(const std::filesystem::path& path, const engine_options& options);

/// Describes the layers in [first, end) as a model of their own, for one stage. Concatenating the stages' MoE
/// layers, recurrent states or KV pages in order gives those of the whole model.
model_description describe_stage(const model_description& whole, const engine_options& options, int first,
                                 int end);

}  // namespace strata::detail
