#include "config.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"
#include "strata/gguf/import.hpp"

namespace strata::detail {
namespace {

constexpr std::int64_t max_extent = 1 << 20;
constexpr std::int64_t max_count = 1 << 12;

constexpr checkpoint_family families[] = {
    {.model_type = "llama", .architecture = "llama", .interleaves_rope = true},
    {.model_type = "granitemoe",
     .architecture = "granitemoe",
     .interleaves_rope = true,
     .has_multipliers = true,
     .router = "block_sparse_moe.router.layer.weight",
     .joined_gate_up = "block_sparse_moe.input_linear.weight",
     .joined_down = "block_sparse_moe.output_linear.weight"},
    {.model_type = "qwen3", .architecture = "qwen3", .norms_heads = true},
    {.model_type = "qwen3_moe",
     .architecture = "qwen3moe",
     .norms_heads = true,
     .router = "mlp.gate.weight",
     .joined_gate_up = "mlp.experts.gate_up_proj",
     .joined_down = "mlp.experts.down_proj"},
};

checkpoint_family family_of(const json_node& json) {
  const std::string_view type = json["model_type"].text();
  std::string known;
  for (const checkpoint_family& family : families) {
    if (family.model_type == type) return family;
    known.append(known.empty() ? "" : ", ").append(family.model_type);
  }
  fail("{} describes a {} model, and Strata converts only {}; use a GGUF of this model", json.origin(),
       quote(type), known);
}

/// Throws, naming `setting`, if `refused`. It is used for settings that the GGUF cannot express, with which
/// the converted model would compute something else than the checkpoint.
void refuse_if(bool refused, const json_node& setting) {
  if (refused)
    fail("{}: Strata cannot convert a model with this {}; use a GGUF of this model", setting.origin(),
         quote(setting.name()));
}

/// The config.json settings that the importer handles: it converts them, checks them, or verifies their
/// effect through the tensors' names and shapes.
constexpr std::string_view known_settings[] = {"attention_multiplier",
                                               "decoder_sparse_step",
                                               "embedding_multiplier",
                                               "head_dim",
                                               "hidden_act",
                                               "hidden_size",
                                               "intermediate_size",
                                               "layer_types",
                                               "logits_scaling",
                                               "max_position_embeddings",
                                               "max_window_layers",
                                               "mlp_only_layers",
                                               "moe_intermediate_size",
                                               "norm_topk_prob",
                                               "num_attention_heads",
                                               "num_experts",
                                               "num_experts_per_tok",
                                               "num_hidden_layers",
                                               "num_key_value_heads",
                                               "num_local_experts",
                                               "partial_rotary_factor",
                                               "residual_multiplier",
                                               "rms_norm_eps",
                                               "rope_parameters",
                                               "rope_scaling",
                                               "rope_theta",
                                               "sliding_window",
                                               "tie_word_embeddings",
                                               "vocab_size"};
constexpr std::string_view known_rope_settings[] = {"factor",
                                                    "high_freq_factor",
                                                    "low_freq_factor",
                                                    "original_max_position_embeddings",
                                                    "partial_rotary_factor",
                                                    "rope_theta",
                                                    "rope_type",
                                                    "type"};
/// A setting whose name contains one of these words does not affect the forward pass: it concerns training,
/// generation or the tool that saved the file.
constexpr std::string_view harmless_words[] = {"architectures",
                                               "attn_implementation",
                                               "auto_map",
                                               "bad_words",
                                               "beam",
                                               "cache",
                                               "checkpointing",
                                               "do_sample",
                                               "drop",
                                               "dtype",
                                               "early_stopping",
                                               "flash",
                                               "initializer",
                                               "is_decoder",
                                               "is_llama_config",
                                               "label",
                                               "loss",
                                               "max_length",
                                               "max_seq",
                                               "min_length",
                                               "model_type",
                                               "name",
                                               "ngram",
                                               "num_return",
                                               "output_attentions",
                                               "output_hidden",
                                               "output_past",
                                               "output_router",
                                               "penalty",
                                               "pretraining_tp",
                                               "return_dict",
                                               "task_specific",
                                               "token_id",
                                               "top_k",
                                               "top_p",
                                               "torchscript",
                                               "transformers",
                                               "typical_p",
                                               "unsloth",
                                               "use_bfloat16",
                                               "version"};
/// An unknown setting with a string value is refused only if its name contains one of these words, which
/// suggest that it selects a function of the forward pass.
constexpr std::string_view arithmetic_words[] = {"act",      "attention", "attn", "embed", "func", "norm",
                                                 "position", "quant",     "rope", "rout",  "scor"};
/// Other unknown flags are refused when true. These are true by default, and are refused when false.
constexpr std::string_view usually_on[] = {"causal", "is_causal", "use_rope"};

using word_list = std::span<const std::string_view>;

bool is_listed(std::string_view name, word_list list) { return std::ranges::count(list, name) > 0; }

bool mentions(std::string_view name, word_list words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return name.find(word) != std::string_view::npos; });
}

/// Throws for any setting outside `known` that might change the forward pass, judging by its name and value.
void refuse_unknown(const json_node& settings, word_list known) {
  for (const json_node& setting : settings.fields()) {
    const std::string& name = setting.name();
    if (is_listed(name, known) || name.starts_with('_') || name == "temperature" ||
        mentions(name, harmless_words))
      continue;
    if (is_listed(name, usually_on)) {
      refuse_if(!setting.flag(true), setting);
    } else {
      refuse_if(setting.is_text() ? mentions(name, arithmetic_words) : !setting.is_off(), setting);
    }
  }
}

void refuse_sliding_windows(const json_node& json) {
  for (const json_node& type : json["layer_types"].elements())
    refuse_if(type.text() != "full_attention", json["layer_types"]);
  // Qwen's configs state a sliding window's size, but disable it with `use_sliding_window`.
  const json_node window = json["sliding_window"];
  if (window.is_off() || !json["use_sliding_window"].flag(true)) return;
  refuse_if(window.integer(1, INT32_MAX) < json["max_position_embeddings"].integer(1, INT32_MAX), window);
}

/// Llama 3's RoPE scaling, as one divisor for each frequency (the GGUF's `rope_freqs`). A frequency that
/// completes fewer than `low_freq_factor` rotations over the original context is divided by `factor`, one
/// that completes more than `high_freq_factor` is kept, and those between are interpolated.
std::vector<float> llama3_divisors(const json_node& rope, double base, std::int64_t head_size) {
  const double factor = rope["factor"].positive_real(8);
  const double low = rope["low_freq_factor"].positive_real(1);
  const double high = rope["high_freq_factor"].positive_real(4);
  const double context = rope["original_max_position_embeddings"].positive_real(8192);
  if (high <= low) rope["high_freq_factor"].reject("above low_freq_factor");
  std::vector<float> divisors;
  for (std::int64_t i = 0; i < head_size; i += 2) {
    const double frequency = std::pow(base, -static_cast<double>(i) / static_cast<double>(head_size));
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    divisors.push_back(static_cast<float>(1 / (kept + (1 - kept) / factor)));
  }
  return divisors;
}

void read_rope(checkpoint_config& config) {
  const json_node rope = config.json["rope_scaling"].or_else(config.json["rope_parameters"]);
  const json_node type = rope["rope_type"].or_else(rope["type"]);
  const json_node share = rope["partial_rotary_factor"].or_else(config.json["partial_rotary_factor"]);
  refuse_if(share.positive_real(1) != 1, share);
  config.rope_base = rope["rope_theta"].or_else(config.json["rope_theta"]).positive_real(10000);
  if (type.text("default") == "default") {
    refuse_if(rope["factor"].positive_real(1) != 1, rope);
  } else {
    refuse_if(type.text() != "llama3" || !config.family.interleaves_rope, rope);
    config.rope_divisors = llama3_divisors(rope, config.rope_base, config.head_size);
  }
  refuse_unknown(rope, known_rope_settings);
}

}  // namespace

checkpoint_config::checkpoint_config(const std::filesystem::path& folder)
    : json(json_node::read(folder / "config.json")), family(family_of(json)) {
  refuse_if(json["quantization_config"].present(), json["quantization_config"]);
  refuse_if(json["hidden_act"].text("silu") != "silu", json["hidden_act"]);
  refuse_unknown(json, known_settings);
  refuse_sliding_windows(json);
  if (!family.has_multipliers) {
    for (const char* setting : {"embedding_multiplier", "residual_multiplier", "logits_scaling"})
      refuse_if(json[setting].positive_real(1) != 1, json[setting]);
    refuse_if(json["attention_multiplier"].present(), json["attention_multiplier"]);
  }

  vocabulary = json["vocab_size"].integer(1, max_extent);
  layers = json["num_hidden_layers"].integer(1, max_count);
  width = json["hidden_size"].integer(1, max_extent);
  heads = json["num_attention_heads"].integer(1, max_count);
  kv_heads = json["num_key_value_heads"].or_else(json["num_attention_heads"]).integer(1, heads);
  if (heads % kv_heads != 0) json["num_key_value_heads"].reject("a divisor of num_attention_heads");
  head_size = json["head_dim"].present() ? json["head_dim"].integer(2, max_count) : width / heads;
  if (head_size == 0 || head_size % 2 != 0) json["head_dim"].reject("an even number");
  hidden = json["moe_intermediate_size"].or_else(json["intermediate_size"]).integer(1, max_extent);
  if (routed()) experts = json["num_experts"].or_else(json["num_local_experts"]).integer(1, max_count);
  // Strata always renormalises the selected experts' weights to sum to 1. So does Granite, which has no such
  // setting.
  if (routed()) refuse_if(!json["norm_topk_prob"].flag(family.has_multipliers), json["norm_topk_prob"]);
  read_rope(*this);
}

void checkpoint_config::describe(gguf_outline& outline) const {
  const auto count = [&](std::string_view key, std::int64_t value) {
    outline.add_count(fmt::format("{}.{}", family.architecture, key), static_cast<std::uint32_t>(value));
  };
  const auto real = [&](std::string_view key, double value) {
    outline.add_real(fmt::format("{}.{}", family.architecture, key), static_cast<float>(value));
  };
  count("vocab_size", vocabulary);
  count("block_count", layers);
  count("context_length", json["max_position_embeddings"].integer(1, INT32_MAX));
  count("embedding_length", width);
  count("feed_forward_length", json["intermediate_size"].integer(1, max_extent));
  count("attention.head_count", heads);
  count("attention.head_count_kv", kv_heads);
  count("attention.key_length", head_size);
  count("attention.value_length", head_size);
  real("attention.layer_norm_rms_epsilon", json["rms_norm_eps"].positive_real(1e-6));
  count("rope.dimension_count", head_size);
  real("rope.freq_base", rope_base);
  if (routed()) {
    count("expert_count", experts);
    count("expert_used_count", json["num_experts_per_tok"].integer(1, experts));
    count("expert_feed_forward_length", hidden);
  }
  if (family.has_multipliers) {
    real("embedding_scale", json["embedding_multiplier"].positive_real(1));
    real("residual_scale", json["residual_multiplier"].positive_real(1));
    real("attention.scale", json["attention_multiplier"].positive_real(1));
    real("logit_scale", json["logits_scaling"].positive_real(1));
  }
}

void check_checkpoint_config(const std::filesystem::path& folder) {
  gguf_outline unused;
  checkpoint_config(folder).describe(unused);
}

}  // namespace strata::detail
