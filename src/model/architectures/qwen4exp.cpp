// Qwen3.8-Flash-Next: a hybrid MoE model of gated delta nets and sparse attention, with hyper-connections, an
// n-gram embedding and an MTP layer. A `model_layout` cannot express all that, so this file reads its own
// layers.

#include <algorithm>
#include <tuple>

#include "../registry.hpp"
#include "built_in.hpp"

namespace strata::detail {
namespace {

/// Returns how many positions form one block, the unit that the sparse attention's indexer selects. Some
/// converters write only zeros in `compress_ratios`, although the model always has an indexer.
int read_block_size(const model_reader& file) {
  std::int64_t ratio = 0;
  if (file.has_key("attention.compress_ratios"))
    for (const std::int64_t each : file.integers("attention.compress_ratios", 0)) {
      file.require(each == 0 || ratio == 0 || each == ratio,
                   "attention.compress_ratios differ between layers");
      if (each != 0) ratio = each;
    }
  if (ratio == 0) {
    file.model().warnings.emplace_back("the file has an indexer but no compress_ratios; using blocks of 4");
    return 4;
  }
  file.require(ratio == 2 || ratio == 4 || ratio == 8, "the indexer's block size is not 2, 4 or 8");
  return static_cast<int>(ratio);
}

void read_indexer_shape(const model_reader& file) {
  attention_shape& attention = file.model().shape.attention;
  indexer_shape& shape = attention.indexer;
  file.require(attention.head_size <= max_head_size / 2, "its heads are too large for sparse attention");
  shape.heads = file.count("attention.indexer.head_count", 1, 16);
  shape.head_size = file.count("attention.indexer.key_length", attention.rope_size, 256);
  file.require(shape.head_size % 32 == 0, "the indexer's head size is not a multiple of 32");
  shape.block = read_block_size(file);
  shape.budget = file.count("attention.indexer.top_k", shape.block, 1 << 14) / shape.block;
}

void read_ngram_table(const model_reader& file) {
  model_description& model = file.model();
  ngram_shape& shape = model.shape.ngram;
  const int order = file.count("ple.ngram_size", 2, 8);
  shape.dilation = order;
  shape.taps = file.count("ple.conv_kernel", 1, 16 / order + 1);
  model.ngram_table =
      file.table("per_layer_token_embd", file.count("embedding_length_per_layer_input", 1, 4096));

  ngram_hash& hash = model.hash;
  hash.end_of_text = file.count("ple.eos_token_id", 0, model.shape.vocabulary - 1);
  hash.heads_per_order = file.count("ple.heads_per_ngram", 1, 64);
  const auto read = [&](std::string_view key, int length) {
    const auto values = file.integers(key, length).first(length);
    return std::vector<std::uint64_t>(values.begin(), values.end());
  };
  const int heads = (order - 1) * hash.heads_per_order;
  hash.multipliers = read("ple.layer_multipliers", order);
  hash.offsets = read("ple.head_offsets", heads);
  hash.sizes = read("ple.head_vocab_sizes", heads);
  const auto rows = static_cast<std::uint64_t>(model.ngram_table.tensor->shape[1]);
  for (int head = 0; head < heads; ++head)
    file.require(
        hash.sizes[head] > 0 && hash.sizes[head] <= rows && hash.offsets[head] <= rows - hash.sizes[head],
        "an n-gram head lies outside its table");
}

model_layout layout(const model_keys& /*keys*/) {
  return {.moe = true, .gated_attention = true, .delta_net = true};
}

void read_extra_shape(const model_reader& file) {
  model_shape& shape = file.model().shape;
  shape.streams.count = file.count("hyper_connection.count", 2, 8);
  shape.streams.rank = file.count("hyper_connection.low_rank", 1, 4096);
  read_indexer_shape(file);
  shape.delta.sigmoid_gate = true;
  if (!file.has_key("ple.layers")) return;
  file.require(file.integers("ple.layers", 1).size() == 1, "more than one layer has an n-gram embedding");
  read_ngram_table(file);
}

input_norm read_hyper_connection(const model_reader& file, const std::string& name, bool injects) {
  const stream_shape& streams = file.model().shape.streams;
  input_norm connection{.gain = file.floats(name + "_norm", streams.total())};
  if (injects) {
    std::tie(connection.down, connection.inject) =
        file.pair(name + "_down", name + "_inject", name + "_down_inject", streams.total(), streams.rank,
                  streams.count);
  } else {
    connection.down = file.matrix(name + "_down", streams.total(), streams.rank);
  }
  connection.up = file.matrix(name + "_up", streams.rank, streams.total());
  return connection;
}

ngram_injection read_ngrams(const model_reader& block) {
  model_description& model = block.model();
  const stream_shape& streams = model.shape.streams;
  return {.key = block.matrix("ple_key", model.ngram_width(), streams.total()),
          .value = block.matrix("ple_value", model.ngram_width(), streams.width),
          .key_gain = block.floats("ple_norm_key", streams.total()),
          .query_gain = block.floats("ple_norm_query", streams.total()),
          .conv_gain = block.floats("ple_norm_conv", streams.total()),
          .conv = block.floats("ple_conv1d", model.shape.ngram.taps, streams.total()),
          .state_offset = reserve_state(model, ngram_shape::state_bytes(streams))};
}

layer read_block(const model_reader& block, bool recurrent) {
  layer result;
  result.mixer_norm = read_hyper_connection(block, "hc_attn", true);
  if (recurrent) {
    result.mixer = read_delta(block);
  } else {
    result.mixer = read_attention(block);
  }
  result.feed_forward_norm = read_hyper_connection(block, "hc_ffn", true);
  result.feed_forward = read_routed_feed_forward(block);
  return result;
}

layer read_layer(const model_reader& file, int index) {
  layer result = read_block(file.in_layer(index), is_recurrent(file, index));
  if (file.has_key("ple.layers") && file.integers("ple.layers", 1)[0] == index)
    result.ngrams = read_ngrams(file.in_layer(index));
  return result;
}

input_norm read_head_norm(const model_reader& file) {
  return read_hyper_connection(file, "output_hc", false);
}

draft_layer read_drafter(const model_reader& file, int index) {
  const model_reader block = file.in_layer(index);
  draft_layer drafter = read_draft_input(block);
  drafter.body = read_block(block, false);
  drafter.head_norm = read_hyper_connection(block, "nextn.hc_head", false);
  return drafter;
}

}  // namespace

architecture qwen4exp_architecture() {
  return {"qwen4exp", layout, read_extra_shape, read_layer, read_head_norm, read_drafter};
}

}  // namespace strata::detail
