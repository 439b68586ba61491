#pragma once

// The dense operations that a back end offers, as plain structs. Each comment is the contract.
//
// Pointers are the device's. Activations are float, one contiguous row after another. Every matrix has a
// multiple of 8 columns, and any number of rows.
//
// Within one kind of pass, a row's results depend only on its own inputs, its position and its sequence's
// history: never on the other rows, their number, or the size of the device.
//
// Below, rms(x) = x / sqrt(mean(x^2) + epsilon) and norm(x; g) = rms(x) * g.

#include "strata/backend/shapes.hpp"

namespace strata::detail {

enum class pass : int {
  prefill,  ///< Any number of rows of one sequence, all of which stay.
  decode,   ///< A few rows, of which the next window may keep only the first ones.
};

/// The rows of a window that belong to one sequence. They have consecutive positions. A decode window's last
/// segments may have no rows: those start at the window's end, and their pointers are null.
struct segment {
  std::byte* state;
  std::byte* const* pages;  ///< Position p lies in pages[p / page_positions].
  int first_row;
  int rows;
  int position;  ///< Of the first row. Whatever was written from here on is void.
  int applied;   ///< The delta net's matrices hold the positions before this; its log holds the rest.
  /// The logged positions may yet be taken back, so the matrices are not stored. Only in decode, where
  /// `position - applied` is never above `max_window_rows`.
  int provisional = 0;
};

/// The rows that an operation works on. A decode window may be recorded once and replayed with other
/// segments, so only the device may read those.
struct window {
  pass kind = pass::decode;
  int rows = 0;
  int context = 0;  ///< No row's position reaches this.
  int segment_count = 1;
  const segment* segments = nullptr;
  std::byte* workspace = nullptr;  ///< Of `workspace_bytes(...)`, with unknown contents.
  std::size_t workspace_size = 0;
};

/// Dense weights: one row after another, each of `row_bytes()`, as the back end's `load_matrix` left it.
struct matrix {
  std::byte* data = nullptr;
  weight_format format{};
  int rows = 0;
  int columns = 0;

  STRATA_HOST_DEVICE constexpr std::size_t row_bytes() const { return bytes_of(format, columns); }
};

/// Decodes one row of `width` weights, stored as in a GGUF, for each row of the window, multiplies it by
/// `scale`, and writes it `copies` times in a row.
struct embed_op {
  const std::byte* packed;
  weight_format format;
  int width;
  int copies;
  float scale;
  float* out;
};

inline constexpr int max_projections = 6;

struct projection {
  matrix weights;
  float* out;
};

/// out = weights * x for each of `count` matrices that share an input; x is swiglu(gate, input) if there is
/// a gate. Quantised matrices follow quant/arithmetic.hpp. A decode window may have up to 128 rows here.
struct project_op {
  const float* input;
  const float* gate;
  int count;
  projection targets[max_projections];
};

/// What the last sub-layer owes the residual: stream s gains scale * weights[s] * values. Without
/// `weights` they are 1, and without `values` nothing is owed.
struct residual_update {
  const float* values = nullptr;
  const float* weights = nullptr;
  float scale = 1;
};

/// Pays the update.
struct add_residual_op {
  stream_shape shape;
  float* residual;
  residual_update update;
};

/// For one stream: pays the update, then out = norm(residual; gain).
struct norm_op {
  stream_shape shape;
  float* residual;
  residual_update update;
  const float* gain;
  float* out;
};

/// For n streams: pays the update, then, with N = norm of each stream by its part of `gain`,
///   G = sigmoid(up * silu(down * N / n)),  out = the mean over the streams of G * N,
///   out_weights = 2 sigmoid(inject * N / n), if `inject` has rows. It never aliases `update.weights`.
struct hyper_connection_op {
  stream_shape shape;
  float* residual;
  residual_update update;
  const float* gain;
  matrix down, up, inject;
  float* out;
  float* out_weights;
};

/// Adds the n-gram embedding to the residual. For each stream s, with norms taken stream by stream:
///   a = norm(key_s; key_gain) . norm(residual_s; query_gain) / sqrt(width)
///   V_s = sigmoid(sign(a) sqrt(max(|a|, 1e-6))) value,  M_s = norm(V_s; conv_gain)
///   residual_s += V_s + silu(the sum over taps k of conv[channel][k] M[p - dilation (taps - 1 - k)])
struct ngram_op {
  stream_shape streams;
  ngram_shape shape;
  std::size_t state_offset;
  float* residual;
  const float* key;    ///< All streams wide.
  const float* value;  ///< One stream wide.
  const float *key_gain, *query_gain, *conv_gain, *conv;
};

/// The gated delta net, between its projections:
///   [q | k | v] = silu(the sum over taps i of conv[channel][i] qkv[p - (taps - 1 - i)])
///   k /= sqrt(k . k + epsilon),  q /= sqrt(q . q + epsilon) sqrt(head_size)
///   S *= exp(decay softplus(alpha + alpha_bias)),  S += k (sigmoid(beta) (v - S'k))'
///   out = norm(S'q; gain) * the output gate of z
///
/// It first applies the logged positions from `applied` up to `position`, and stores S. A prompt then
/// stores S again after its last row. A decode window logs its rows instead. Applying a logged row gives
/// the same bits as the window that logged it had.
struct delta_op {
  delta_shape shape;
  std::size_t state_offset;
  const float *qkv, *z, *alpha, *beta;
  const float *conv, *decay, *alpha_bias, *gain;
  float* out;
};

/// Causal attention, between its projections. Queries and keys are normed head by head, where they have a
/// gain, and turned by rope through the angles float(position) * frequencies[i]. Keys and values are stored
/// first, and read as stored. Query head h reads KV head h / (heads / kv_heads).
///
/// With an indexer, a complete block's key is rope(norm(the mean of its raw keys; index_key_gain)) at the
/// block's first position, stored as fp16. It scores the sum over heads of max(0, query . key), with the
/// queries normed and turned likewise. A row attends to the best `budget` complete blocks that it can see,
/// ties going to the earlier, and to the positions after the last complete block.
///
/// See also `rewritable_positions`. Without `out` it only stores, and has no queries.
struct attention_op {
  attention_shape shape;
  std::size_t state_offset;
  std::size_t page_offset;
  const float *query, *key, *value;
  const float *query_gain, *key_gain;
  const float *index_query, *index_key;
  const float *index_query_gain, *index_key_gain;
  const float* frequencies;
  float* out;
  /// If not null, this layer's parts of the spilled pages are read and written here, one after another.
  std::byte* staged = nullptr;

  /// This layer's part of a page.
  STRATA_HOST_DEVICE std::byte* part_of(std::byte* const* table, int page) const {
    if (staged && shape.offload.holds(page))
      return staged + (page - shape.offload.first) * shape.page_bytes();
    return table[page] + page_offset;
  }
  /// A page's block keys, as they are read. A spilled page's are written to its own part too.
  STRATA_HOST_DEVICE std::byte* block_keys_of(std::byte* const* table, int page) const {
    return page_offset + (shape.offload.holds(page) ? shape.block_keys_copy(table, page)
                                                    : table[page] + shape.block_keys_offset());
  }
};

/// The draft layer's input: for each stream, [norm(embedding; embedding_gain) | the stream's part of
/// norm(residual; residual_gain)]. That norm spans all streams, or each alone if `by_stream`.
struct draft_input_op {
  stream_shape shape;
  bool by_stream;
  const float *embedding, *residual;
  const float *embedding_gain, *residual_gain;
  float* out;
};

inline constexpr int max_candidates = 64;

struct candidate {
  float logit;
  std::int32_t token;
};

struct best_logits {
  candidate best[max_candidates];  ///< Descending; ties go to the lower token.
  float log_sum;                   ///< log of the sum of exp over the whole row.
};

/// Multiplies each row of logits by `scale` in place, and reports its `count` greatest.
struct top_k_op {
  float* logits;
  int vocabulary;
  float scale;
  int count;         ///< At most `max_candidates` and `vocabulary`.
  best_logits* out;  ///< Pinned host memory.
};

}  // namespace strata::detail
