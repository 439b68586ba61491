#pragma once

// Adding a model architecture from outside the library. An architecture is a function that reads a GGUF's
// keys and returns a `model_layout`: which of Strata's layer parts the model is made of, and which of the
// file's tensors hold their weights. examples/own_architecture.cpp adds Phi-3 in this way, and checks its
// logits against a reference with `any_engine::logits`.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "strata/quant/glu.hpp"

namespace strata {

namespace detail {
class model_reader;
}  // namespace detail

/// The activation of a feed-forward: `swiglu`, `geglu` or `clamped_swiglu`.
using glu = detail::glu;

/// Says that the file's tensor `name` holds the weights that Strata knows as `parts`. Names are written
/// without `blk.N.` and `.weight`, and an entry applies to every layer.
///
/// One part is a plain renaming: {"post_attention_norm", {"ffn_norm"}}. Several parts are matrices that the
/// file fuses by stacking their rows in the order given: {"attn_qkv", {"attn_q", "attn_k", "attn_v"}}. Each
/// part's number of rows follows from the file's keys, and together they must fill the tensor exactly. Norm
/// weights, embeddings and the routed experts' tensors can be renamed but not stacked.
struct tensor_mapping {
  std::string name;
  std::vector<std::string> parts;
};

/// How a model differs from the default, which is a dense decoder like Qwen3: in each layer an RMS norm,
/// grouped-query attention with RoPE, another RMS norm and a SwiGLU feed-forward, all without biases. Queries
/// and keys are normed if the file has `attn_q_norm`, and the head is tied to `token_embd` unless it has
/// `output`. Sizes and RoPE scaling come from llama.cpp's usual keys, and tensors have llama.cpp's usual
/// names.
struct model_layout {
  /// Every feed-forward is an MoE layer: a softmax router, top-k weights renormalised to sum to 1, and a
  /// shared expert behind a sigmoid gate if the file has `ffn_gate_shexp`.
  bool moe = false;
  /// RoPE rotates dimensions (2i, 2i + 1) together, as in llama.cpp's NORM mode. False is its NEOX mode.
  bool rope_adjacent_pairs = false;
  /// In `attn_q`, each query head is followed by a sigmoid gate for that head's output, as in Qwen3-Next.
  bool gated_attention = false;
  /// A hybrid model: the layers that `attention.recurrent_layers` marks, or else all but every
  /// `full_attention_interval`-th, have a gated delta net in place of attention.
  bool delta_net = false;
  /// Consecutive value heads of the delta net share a key head. If false, value head j uses the key
  /// head `j % key_heads`.
  bool delta_heads_grouped = false;

  /// Multipliers of the token embeddings, of each sub-layer's output before it is added to the residual, and
  /// of the logits. Each must be finite and positive.
  float embedding_scale = 1, residual_scale = 1, logit_scale = 1;

  /// Only the tensors that are named or fused differently from the default. No part may be listed twice.
  std::vector<tensor_mapping> tensors{};

  glu activation = glu::swiglu;  ///< Of every feed-forward and expert.
  /// The matrices of attention, the router and the routed experts each have a `.bias` tensor.
  bool biases = false;

  /// If above zero, a token sees only the last `attention.sliding_window` positions, its own included, except
  /// in every layer whose number from 1 is a multiple of this. A list in `attention.sliding_window_pattern`,
  /// with true for a sliding layer, overrides the period. Sliding layers take their head size and RoPE from
  /// the keys that end in `_swa`, where the file has those.
  int full_attention_period = 0;
  /// `attn_sinks` has a logit for each head, which joins the head's softmax but has no value.
  bool attention_sinks = false;
  /// Multiplies the attention scores, unless the file has `attention.scale`. Zero means 1 / sqrt(head size).
  float attention_scale = 0;
  bool value_norm = false;  ///< Each value head gets an RMS norm without weights.
  /// A layer that lacks `attn_v` takes its values from `attn_k`, before the keys' norm and RoPE.
  bool keys_as_values = false;
  /// YaRN rounds the ends of its ramp to whole pairs of dimensions.
  bool yarn_truncate = true;

  /// Each sub-layer's output is normed, with `post_attention_norm` or `post_ffw_norm`, before it is added to
  /// the residual. If the layer has a `layer_output_scale`, that then multiplies the residual.
  bool post_norms = false;
  /// As in Gemma 4, each MoE layer also has a dense feed-forward. That, the router and the experts each norm
  /// the residual with their own weights, and the two outputs are normed before they are summed. It needs
  /// `moe` and `post_norms`.
  bool parallel_feed_forward = false;
  float logit_cap = 0;  ///< If above zero, each logit x becomes cap * tanh(x / cap).
};

/// The keys of the file that is being loaded, named without the architecture's prefix: "expert_count" is
/// `phi3.expert_count` in a phi3 file. A getter returns `fallback` if the key is absent, and throws `error`
/// if its value has another type or is out of range. Reading a key tells Strata that the architecture obeys
/// it.
class model_keys {
 public:
  explicit model_keys(const detail::model_reader& file) : file_(file) {}

  bool flag(std::string_view key, bool fallback) const;
  /// The value must lie in [least, most].
  int integer(std::string_view key, int least, int most, int fallback) const;
  /// The value must be finite and positive.
  float real(std::string_view key, float fallback) const;
  /// Declares that the key, if the file has it, has no effect on the logits.
  void ignore(std::string_view key) const;

 private:
  const detail::model_reader& file_;
};

/// Lets every engine in this process load GGUF files whose `general.architecture` is `name`.
///
/// - A name is registered once and for good. Throws `usage_error` if it is empty or taken, also by a built-in
///   architecture, or if `layout` is empty.
/// - Any thread may register, also while others load models.
/// - `layout` may be called several times for one load, and from several threads at once. Its result must
///   depend only on the keys, and it must not keep the reference. If it throws, the load fails with that
///   exception.
/// - The load throws `error`, naming the culprit, if a tensor is missing, has the wrong shape or is not used,
///   or if a key that might change the logits was neither read nor ignored. Only the tensors of vision and
///   audio encoders and of MTP layers may go unused.
/// - Session files and the prefix cache's disk tier identify a model by its file, not by its layout. Discard
///   them after changing what `layout` returns.
void register_architecture(std::string name, std::function<model_layout(const model_keys&)> layout);

}  // namespace strata
