#pragma once

// A model as data: its layers, and where in its files each weight lies. Nothing here is loaded.

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "strata/backend/expert_operations.hpp"
#include "strata/core/ids.hpp"
#include "strata/gguf/model_file.hpp"
#include "strata/options.hpp"
#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// Names one of `model_description::weights`, or none.
struct weight_id {
  int index = -1;

  explicit operator bool() const { return index >= 0; }
};

/// Rows of a tensor: `run` of them from `first`, and again every `stride`, for tensors that join matrices.
struct row_choice {
  int first = 0;
  int run = 0;
  int stride = 0;
};

struct weight_source {
  const model_file* file = nullptr;
  const tensor_info* tensor = nullptr;
  matrix shape;  ///< With no data.
  row_choice rows;
  bool as_floats = false;  ///< A small tensor that operations take as plain floats.
};

/// Turns the residual into a sub-layer's input: a norm, or with `down` and `up` a hyper-connection mixer.
struct stream_reader {
  weight_id gain, down, up, inject;
};

struct attention_mixer {
  weight_id query, key, value, output, query_gain, key_gain;
  weight_id index_query, index_key, index_query_gain, index_key_gain;
  std::size_t state_offset = 0;
  std::size_t page_offset = 0;
};

struct delta_mixer {
  weight_id qkv, z, alpha, beta, conv, decay, alpha_bias, gain, output;
  std::size_t state_offset = 0;
};

struct dense_feed_forward {
  weight_id gate, up, down;
};

struct routed_feed_forward {
  weight_id router;
  /// Those of the trunk's layers at `prediction_distances` from this one, as far as there are such.
  std::array<weight_id, max_predictions> later_routers{};
  int moe_layer = 0;
  dense_feed_forward shared;  ///< Optional.
  weight_id shared_gate;
};

struct ngram_injection {
  weight_id key, value, key_gain, query_gain, conv_gain, conv;
  std::size_t state_offset = 0;
};

/// Part of a sequence's state.
struct state_range {
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

struct layer {
  state_range state;
  std::optional<ngram_injection> ngrams;
  stream_reader before_mixer;
  std::variant<attention_mixer, delta_mixer> mixer;
  stream_reader before_feed_forward;
  std::variant<dense_feed_forward, routed_feed_forward> feed_forward;
};

/// The MTP layer, which guesses the token after next from the trunk's residual and the next token.
struct draft_layer {
  weight_id join, embedding_gain, residual_gain;
  bool norm_by_stream = false;
  int common_tokens = 0, extra_tokens = 0;  ///< The rows of its head: see `draft_vocabulary`.
  state_range tail;                         ///< The trunk's residual of the sequence's last row.
  layer body;
  stream_reader before_head;
};

/// A table that stays in its file, of which each token needs a few rows.
struct lookup_table {
  const model_file* file = nullptr;
  const tensor_info* tensor = nullptr;

  std::size_t row_bytes() const { return bytes_of(tensor->format, tensor->shape[0]); }
};

/// How a token and those before it choose rows of the n-gram table.
struct ngram_hash {
  token_id end_of_text = 0;
  int heads_per_order = 0;
  std::vector<std::uint64_t> multipliers;     ///< One for each token of the longest n-gram.
  std::vector<std::uint64_t> offsets, sizes;  ///< One for each head.
};

struct model_description {
  std::vector<std::shared_ptr<const model_file>> files;
  std::string architecture;
  std::vector<std::string> warnings;

  model_shape shape;
  int context = 0;  ///< That it will run with.
  int trained_length = 0;
  int feed_forward_width = 0;  ///< Of the widest dense or shared feed-forward.
  float embedding_scale = 1, residual_scale = 1, logit_scale = 1;
  std::vector<float> rope_frequencies;

  lookup_table embedding;
  lookup_table ngram_table;  ///< Optional.
  ngram_hash hash;
  std::vector<layer> layers;
  int first_layer = 0;  ///< Not 0 in the later stages of a split.
  stream_reader before_head;
  weight_id head;  ///< Only the last stage of a split has it.
  std::optional<draft_layer> drafter;

  std::vector<weight_source> weights;
  expert_catalogue experts;
  std::size_t state_bytes = 0;  ///< Of one sequence, its pages aside.
  std::size_t page_bytes = 0;

  /// Rope is then not the file's.
  bool is_stretched() const { return context > trained_length; }

  /// The draft layer's experts, if any, are the bank after these.
  int trunk_moe_layers() const { return static_cast<int>(experts.size()) - (drafter ? 1 : 0); }

  /// The floats that a token's n-gram rows decode to.
  int ngram_width() const {
    return ngram_table.tensor ? static_cast<int>(ngram_table.tensor->shape[0] * hash.sizes.size()) : 0;
  }
};

/// Reads and checks a model's metadata and tensor shapes. Throws `error` if they are not of a known
/// architecture, or do not agree.
model_description describe_model(const std::filesystem::path& path, const engine_options& options);

/// The layers from `first` up to `end` as a model of their own. The stages' banks, states and pages, one
/// after another, are those of the whole.
model_description describe_stage(const model_description& whole, const engine_options& options, int first,
                                 int end);

}  // namespace strata::detail
