#pragma once

// The dense operations that a back end runs, as plain structs. Each comment is the contract that a back end
// must keep. The operations of a MoE layer are in expert_operations.hpp.
//
// Pointers are device addresses. Activations are float, with one contiguous row for each token. Every matrix
// has a multiple of 8 columns, and any number of rows.
//
// Batch invariance: within prefill, and within decode, a token's results depend only on its own inputs, its
// position and its sequence's history. They never depend on the other tokens, their number, or the size of
// the device.
//
// Below, rms(x) = x / sqrt(mean(x^2) + epsilon), norm(x; g) = rms(x) * g, and p is a token's position.

#include "strata/backend/shapes.hpp"

namespace strata::detail {

enum class pass : int {
  prefill,  ///< Any number of tokens of one sequence. None is rolled back.
  decode,   ///< A few tokens of each sequence. Rejected drafts among them are rolled back later.
};

/// The tokens of a window that belong to one sequence, at consecutive positions. A decode window may end with
/// empty segments, whose `first_row` is the window's token count and whose pointers are null.
struct segment {
  std::byte* state;         ///< The sequence's recurrent state. An operation adds its `state_offset`.
  std::byte* const* pages;  ///< The KV page table: position p lies in pages[p / page_positions].
  int first_row;
  int rows;
  int position;  ///< The first token's position. Whatever was stored for it or later positions is stale.
  /// The delta net's state matrices include the positions before this one. The positions from here up to
  /// `position` are only in its log (see `delta_op`).
  int applied;
  /// Not zero if the logged positions may still be rolled back, so that `delta_op` must not store its state
  /// matrices. Only in decode, where `position - applied` is never above `max_window_rows`.
  int provisional = 0;
};

/// The tokens that an operation works on: those of one decode step, or one prefill chunk. A decode window may
/// be captured in a graph and replayed with other segments, so only the device may read `segments`.
struct window {
  pass kind = pass::decode;
  int rows = 0;
  int context = 0;  ///< An upper bound: every token's position is below it.
  int segment_count = 1;
  const segment* segments = nullptr;
  std::byte* workspace = nullptr;  ///< Scratch of `workspace_bytes(...)`, with undefined contents.
  std::size_t workspace_size = 0;
};

/// A dense weight matrix on the device, as the back end's `load_matrix` left it. Rows must lie `row_bytes()`
/// apart, because the engine also uses the first rows alone, and copies single rows.
struct matrix {
  std::byte* data = nullptr;
  weight_format format{};
  int rows = 0;
  int columns = 0;

  STRATA_HOST_DEVICE constexpr std::size_t row_bytes() const { return bytes_of(format, columns); }
};

/// Embedding lookup. `packed` has one row of `width` weights for each token, stored as in a GGUF. Each row is
/// dequantised, multiplied by `scale`, and written `copies` times in succession, once for each residual
/// stream.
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

/// Matmul: out = weights * x for each of `count` matrices that share an input. x is `input`, or swiglu(gate,
/// input) if `gate` is not null. Quantised matrices follow quant/arithmetic.hpp. For this operation, a decode
/// window may have up to 128 rows.
struct project_op {
  const float* input;
  const float* gate;
  int count;
  projection targets[max_projections];
};

/// The pending residual: the last sub-layer's output, which the next operation adds to the residual. Stream s
/// gains scale * weights[s] * values. Null `weights` count as 1, and null `values` mean that nothing is
/// pending.
struct residual_update {
  const float* values = nullptr;
  const float* weights = nullptr;
  float scale = 1;
};

/// Adds the pending update to the residual.
struct add_residual_op {
  stream_shape shape;
  float* residual;
  residual_update update;
};

/// For a model with one residual stream: adds the pending update, then out = norm(residual; gain).
struct norm_op {
  stream_shape shape;
  float* residual;
  residual_update update;
  const float* gain;
  float* out;
};

/// For n residual streams: adds the pending update, then mixes the streams into the next sub-layer's input.
/// With N = each stream normed with its part of `gain`:
///   G = sigmoid(up * silu(down * N / n)),  out = the mean over the streams of G * N,
///   out_weights = 2 sigmoid(inject * N / n), if `inject` has rows.
/// `out_weights` become the `weights` of the next update, and never alias this `update.weights`.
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
  const float* key;    ///< `streams.total()` floats for each token.
  const float* value;  ///< `streams.width` floats for each token.
  const float *key_gain, *query_gain, *conv_gain, *conv;
};

/// The gated delta net (a linear attention), without its input and output projections. S is a head's state
/// matrix, and ' is the transpose:
///   [q | k | v] = silu(the sum over taps i of conv[channel][i] qkv[p - (taps - 1 - i)])
///   k /= sqrt(k . k + epsilon),  q /= sqrt(q . q + epsilon) sqrt(head_size)
///   S *= exp(decay softplus(alpha + alpha_bias)),  S += k (sigmoid(beta) (v - S'k))'
///   out = norm(S'q; gain) * the output gate of z
///
/// So that rejected drafts need no undoing, decode does not store its own tokens' updates of S. It logs their
/// keys, values and gates instead. Each call first applies the logged positions from `applied` up to
/// `position`, and stores S unless the segment is `provisional`. Prefill then stores S again after its last
/// token. Applying a logged token must give the same bits as when it was first computed.
struct delta_op {
  delta_shape shape;
  std::size_t state_offset;
  const float *qkv, *z, *alpha, *beta;
  const float *conv, *decay, *alpha_bias, *gain;
  float* out;
};

/// Causal attention, without its input and output projections. Queries and keys are normed head by head, if
/// they have a gain, and rotated by RoPE through the angles float(position) * frequencies[i]. The window's
/// keys and values are first written to the KV cache, and then read back in the cache's precision. Query head
/// h reads KV head h / (heads / kv_heads).
///
/// With an indexer, attention is sparse. A complete block's key is rope(norm(the mean of its raw index keys;
/// index_key_gain)) at the block's first position, stored as fp16. A block's score is the sum over index
/// heads of max(0, query . key), with the index queries normed and rotated likewise. A token attends to the
/// best `budget` complete blocks that it can see, ties going to the earlier, and to the positions after the
/// last complete block.
///
/// If `out` is null, it only writes the KV cache, and there are no queries. See also `rewritable_positions`.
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
  /// If not null, a copy on the device of this layer's parts of the offloaded KV pages, one after another.
  /// They are then read and written here, instead of in pinned RAM.
  std::byte* staged = nullptr;

  /// The address of this layer's part of a KV page.
  STRATA_HOST_DEVICE std::byte* part_of(std::byte* const* table, int page) const {
    if (staged && shape.offload.holds(page))
      return staged + (page - shape.offload.first) * shape.page_bytes();
    return table[page] + page_offset;
  }
  /// The address from which a page's block keys are read. For an offloaded page that is a copy on the device,
  /// and new keys must be written both there and to the page itself.
  STRATA_HOST_DEVICE std::byte* block_keys_of(std::byte* const* table, int page) const {
    return page_offset + (shape.offload.holds(page) ? shape.block_keys_copy(table, page)
                                                    : table[page] + shape.block_keys_offset());
  }
};

/// Builds the input of the draft (multi-token prediction) layer: for each stream, [norm(embedding;
/// embedding_gain) | the stream's part of norm(residual; residual_gain)]. The residual's norm spans all
/// streams, or each stream alone if `by_stream`.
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
  candidate best[max_candidates];  ///< Descending; ties go to the lower token id.
  float log_sum;                   ///< The log of the sum of exp over all the token's logits.
};

/// Multiplies each token's logits by `scale` in place, and reports the `count` greatest.
struct top_k_op {
  float* logits;
  int vocabulary;
  float scale;
  int count;         ///< At most `max_candidates` and `vocabulary`.
  best_logits* out;  ///< One for each token, in pinned host memory.
};

}  // namespace strata::detail
