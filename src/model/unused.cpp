#include "unused.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"
#include "strata/model/pooling.hpp"

namespace strata::detail {
namespace {

using namespace std::string_view_literals;

/// Tensors with these prefixes may go unused. They belong to vision and audio encoders, their projector, and
/// draft layers that are stored outside the `blk.N.` blocks.
constexpr std::array spare_tensor_prefixes = {"v."sv, "a."sv, "mm."sv, "mtp."sv, "nextn."sv};

/// Keys in these namespaces do not affect the logits: they hold descriptions, the tokenizer, and the settings
/// of a vision encoder.
constexpr std::array descriptive_namespaces = {"general."sv, "tokenizer."sv, "split."sv, "quantize."sv,
                                               "imatrix."sv, "training."sv,  "clip."sv};

/// If a key in an unknown namespace contains one of these words, we take it to mean that the weights were
/// transformed in a way that inference must undo, so the file is refused.
constexpr std::array transform_words = {"hadamard"sv, "rotation"sv, "transform."sv, "permut"sv, "codebook"sv};

// The three lists below name keys without the architecture's prefix.

/// Keys that may go unread: sizes and layouts that the tensors themselves also show, and settings that do not
/// affect the logits of a text-only prompt.
constexpr auto harmless_keys = std::to_array<std::string_view>(
    {"vocab_size", "feed_forward_length", "expert_feed_forward_length", "expert_shared_feed_forward_length",
     "expert_count", "expert_used_count", "expert_shared_count", "leading_dense_block_count",
     "ssm.inner_size", "full_attention_interval", "embedding_length_per_layer_input",
     "attention.layer_norm_epsilon", "pooling_type", "n_deepstack_layers", "rope.dimension_sections",
     "rope.scaling.original_context_length", "classifier.output_labels",
     "attention.indexer.index_share_mtp"});

/// Prefixes of keys that may go unread: the settings for images, audio and draft layers, and those of an
/// n-gram table (`ple.`) that no layer uses.
constexpr std::array harmless_prefixes = {"vision."sv,     "audio."sv, "mrope_"sv,
                                          "rope.mrope_"sv, "nextn"sv,  "ple."sv};

/// Settings that Strata does not implement, each with a value that asks for what the engine does anyway. A
/// file with such a value is accepted. llama.cpp treats a scale of 0 as no scaling.
constexpr auto neutral_values = std::to_array<std::pair<std::string_view, double>>({
    {"attention.causal", 1},
    {"attention.clamp_kqv", 0},
    {"attention.max_alibi_bias", 0},
    {"attention.shared_kv_layers", 0},
    {"attention.sliding_window", 0},
    {"attn_logit_softcapping", 0},
    {"final_logit_softcapping", 0},
    {"embedding_scale", 0},
    {"embedding_scale", 1},
    {"residual_scale", 0},
    {"residual_scale", 1},
    {"logit_scale", 0},
    {"logit_scale", 1},
    {"expert_gating_func", 0},
    {"expert_gating_func", 1},  // 0 is unset and 1 is softmax.
    {"expert_group_count", 0},
    {"expert_group_count", 1},
    {"expert_group_used_count", 0},
    {"expert_group_used_count", 1},
    {"expert_weights_norm", 1},
    {"expert_weights_scale", 0},
    {"expert_weights_scale", 1},
    {"rope.scale_linear", 0},
    {"rope.scale_linear", 1},
    {"rope.scaling.factor", 0},
    {"rope.scaling.factor", 1},
    {"rope.scaling.attn_factor", 1},
    {"rope.scaling.finetuned", 1},
    {"rope.scaling.yarn_attn_factor", 1},
    {"rope.scaling.yarn_beta_fast", 32},
    {"rope.scaling.yarn_beta_slow", 1},
    {"rope.scaling.yarn_ext_factor", 1},
    {"rope.scaling.yarn_log_multiplier", 0},
    {"rope.scaling.yarn_truncate", 1},
    {"ssm.v_head_reordered", 1},
    {"use_parallel_residual", 0},
});

bool starts_with_any(std::string_view name, std::span<const std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

/// Whether the tensor belongs to an MTP draft layer: a block after the main model's last one that either is
/// counted in `block_count` or has `nextn.eh_proj`.
bool is_in_draft_layer(const model_reader& file, std::string_view tensor) {
  constexpr std::string_view block = "blk.";
  int index = -1;
  if (tensor.starts_with(block))
    std::from_chars(tensor.data() + block.size(), tensor.data() + tensor.size(), index);
  if (index < std::ssize(file.model().layers)) return false;
  return index < file.count("block_count", 1, INT32_MAX) || file.in_layer(index).has("nextn.eh_proj");
}

/// Whether the tensor is a reranker's classifier, which is applied on the host.
bool is_classifier(const model_description& model, const tensor_info& tensor) {
  constexpr int most_labels = 64;
  const auto [columns, rows, planes, volumes] = tensor.shape;
  return tensor.name == classifier_tensor && pooling_of(model) == pooling_type::rank &&
         columns == model.shape.streams.width && rows <= most_labels && planes * volumes == 1;
}

/// Whether the tensor is a scale for rounding activations to FP4, or the KV cache to FP8. Strata does
/// neither.
bool is_calibration(const model_file& file, std::string_view tensor) {
  if (tensor.ends_with(".k_scale") || tensor.ends_with(".v_scale")) return true;
  if (!tensor.ends_with(".input_scale")) return false;
  const tensor_info* weights = file.find(fmt::format("{}.weight", tensor.substr(0, tensor.rfind('.'))));
  return weights != nullptr && weights->format == weight_format::nvfp4;
}

std::optional<double> number_in(const metadata_value& value) {
  if (const bool* flag = std::get_if<bool>(&value)) return *flag ? 1 : 0;
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return static_cast<double>(*integer);
  if (const double* real = std::get_if<double>(&value)) return *real;
  return std::nullopt;
}

/// Whether an unread key with the architecture's prefix is known to leave the logits unchanged. An unknown
/// key could change anything, so the answer for it is false.
bool changes_nothing(const model_reader& file, std::string_view key, const metadata_value& value) {
  if (std::ranges::count(harmless_keys, key) > 0 || starts_with_any(key, harmless_prefixes) ||
      key.ends_with("_token_id"))
    return true;
  if (const auto* text = std::get_if<std::string>(&value))
    return (key == "tensor_data_layout" && *text == "Meta AI original pth") ||
           (key == "hidden_activation" && *text == "silu");
  const std::optional<double> number = number_in(value);
  if (!number) return false;
  if (key == "attention.sliding_window" && *number >= file.model().context) return true;
  // This key is only informative, except in the Granite family, where false disables RoPE.
  if (key == "rope.scaling.finetuned" && !file.model().architecture.starts_with("granite")) return true;
  if (key == "rope.scaling.factor" && file.text("rope.scaling.type") == "none") return true;
  return std::ranges::count(neutral_values, std::pair(key, *number)) > 0;
}

/// Whether a key without the architecture's prefix is only descriptive. The heuristic: publishers add notes,
/// which are text, whereas a llama.cpp fork that changes the arithmetic adds parameters, which are numbers.
bool is_note(std::string_view key, const metadata_value& value) {
  if (starts_with_any(key, descriptive_namespaces)) return true;
  const bool is_text =
      std::holds_alternative<std::string>(value) || std::holds_alternative<std::vector<std::string>>(value);
  return is_text && std::ranges::none_of(transform_words,
                                         [&](std::string_view word) { return key.find(word) != key.npos; });
}

}  // namespace

void refuse_unused(const model_reader& file) {
  const metadata& keys = file.source().keys();
  for (const tensor_info& tensor : file.source().tensors()) {
    if (file.used().tensors.contains(tensor.name) || starts_with_any(tensor.name, spare_tensor_prefixes) ||
        is_in_draft_layer(file, tensor.name) || is_classifier(file.model(), tensor) ||
        is_calibration(file.source(), tensor.name))
      continue;
    fail("{}: Strata would not apply the tensor {}, so its answers would be wrong; use a GGUF without it",
         keys.origin(), quote(tensor.name));
  }
  const std::string own = file.model().architecture + '.';
  for (const auto& [key, value] : keys.all()) {
    if (file.used().keys.contains(key)) continue;
    if (key.starts_with(own) ? changes_nothing(file, std::string_view(key).substr(own.size()), value)
                             : is_note(key, value))
      continue;
    if (key == own + "attention.causal")
      fail(
          "{}: {} is false, but Strata has only causal attention; use a causal model, such as "
          "Qwen3-Embedding",
          keys.origin(), quote(key));
    fail(
        "{}: Strata does not obey the key {}, which may change the model's arithmetic; use a GGUF without it",
        keys.origin(), quote(key));
  }
}

}  // namespace strata::detail
