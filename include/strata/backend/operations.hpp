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

/// A token's place on RoPE's three axes: time, row and column. Pair i of a head's dimensions turns with axis
/// i % 3. Text has the same value on all three, which after a picture is less than the token's position.
struct rope_position {
  int axes[3];
};

/// How many tokens before a segment have a `rope_position`: enough to reach the start of an indexer's block.
inline constexpr int rope_history = 8;

/// The tokens of a `window` (a decode step or prefill chunk) that belong to one sequence, at consecutive
/// positions. A decode window may end with empty segments, whose `first_row` is the window's token count and
/// whose pointers are null.
struct segment {
  /// The sequence's recurrent state. A layer's part is at its operation's `state_offset`.
  std::byte* state;
  std::byte* const* pages;  ///< The KV page table: position p lies in pages[p / page_positions].
  int first_row;
  int rows;
  int position;  ///< The first token's position. Whatever was stored for it or later positions is stale.
  /// The gated delta net's stored state includes the positions before this one. Those from here up to
  /// `position` are only in its log, a ring buffer of per-token updates that are applied once the tokens are
  /// known to be accepted (see `delta_op`).
  int applied;
  /// Not zero if the positions in the delta net's log may still be rejected, so that `delta_op` must use them
  /// without storing the resulting state. That happens on a layer split, when a step starts before the
  /// previous one is verified. Only in decode, where `position - applied` is never above `max_window_rows`.
  int provisional = 0;
  /// Null unless the sequence has a picture, so always null for a back end that is no `vision_backend`.
  /// Otherwise it points to the first token's entry in a list that has one for each of the segment's tokens,
  /// and for the `rope_history` before them.
  const rope_position* rope = nullptr;

  /// The multiple of its frequency through which RoPE turns a pair of dimensions of the token at position
  /// `at`.
  STRATA_HOST_DEVICE int rope_steps(int at, int pair) const {
    return rope ? rope[at - position].axes[pair % 3] : at;
  }
};

/// The tokens that an operation works on: those of one decode step, or one prefill chunk. A decode window may
/// be captured in a graph and replayed with other segments, so only the device may read `segments`.
struct window {
  pass kind = pass::decode;
  int rows = 0;
  int context = 0;  ///< An upper bound: every token's position is below it.
  int segment_count = 1;
  const segment* segments = nullptr;
  /// Scratch of the back end's `workspace_bytes`, with undefined contents.
  std::byte* workspace = nullptr;
  std::size_t workspace_size = 0;
};

/// A dense weight matrix on the device, as the back end's `load_matrix` left it. Rows must lie `row_bytes()`
/// apart, because the engine also uses the first rows alone, and copies single rows.
struct matrix {
  std::byte* data = nullptr;
  weight_format format{};
  int rows = 0;
  int columns = 0;
  float scale = 1;  ///< A factor on all the weights, as NVFP4 has. Only `project_op` applies it.

  STRATA_HOST_DEVICE constexpr std::size_t row_bytes() const { return bytes_of(format, columns); }
};

/// Embedding lookup. `packed` has one row of `width` weights for each token, stored as in a GGUF. Each row is
/// dequantised, multiplied by `scale`, and written `copies` times in succession, once for each residual
/// stream (hyper-connections have several).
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
  const float* bias = nullptr;  ///< If not null, it has a value for each row of `weights`.
  bool sigmoid = false;         ///< Only with a bias: out = sigmoid(weights * x) + bias.
};

/// Matmul: out = (weights * x) * weights.scale + bias for each of `count` matrices that share an input. x is
/// `input`, or activate(activation, gate, input) if `gate` is not null. Quantised matrices follow
/// quant/arithmetic.hpp. In `pass::decode` this operation takes up to 128 rows, which is more than a decode
/// step has tokens.
struct project_op {
  const float* input;
  const float* gate;
  int count;
  projection targets[max_projections];
  glu_shape activation{};
};

/// A matmul in which each head has its own matrix, as latent attention needs. `weights` holds the heads'
/// matrices one after another, each with a multiple of 32 rows. A token has `weights.columns` inputs for each
/// head, and `weights.rows` outputs in all. It follows quant/arithmetic.hpp in every format.
struct project_heads_op {
  int heads;
  const float* input;
  matrix weights;
  float* out;
};

/// The pending residual: the last sub-layer's output, which the next operation adds to the residual. Stream s
/// gains scale * weights[s] * values. Null `weights` count as 1, and null `values` mean that nothing is
/// pending.
struct residual_update {
  const float* values = nullptr;
  const float* weights = nullptr;
  float scale = 1;
};

/// The norms that a model with one residual stream may apply to a sub-layer's output, as Gemma does. Without
/// a `gain` there are none. With it, the residual becomes
///   (residual + update.scale * norm(v; gain)) * output_scale,
/// where v is `update.values` or, if the sub-layer has an `other` branch beside that one,
///   norm(update.values; values_gain) + norm(other; other_gain).
struct post_norms {
  const float* gain = nullptr;
  float output_scale = 1;
  const float *values_gain = nullptr, *other = nullptr, *other_gain = nullptr;
};

/// Adds the last sub-layer's output (`update`) to the residual.
struct add_residual_op {
  stream_shape shape;
  float* residual;
  residual_update update;
  post_norms post{};
};

/// A further output of a `norm_op`, unless `out` is null: out = norm(residual; gain) * scale.
struct extra_norm {
  const float* gain = nullptr;
  float* out = nullptr;
  float scale = 1;
};

/// For a model with one residual stream: adds the last sub-layer's output (`update`) to the residual, then
/// applies an RMS norm: out = norm(residual; gain).
struct norm_op {
  stream_shape shape;
  float* residual;
  residual_update update;
  const float* gain;
  float* out;
  extra_norm extras[2]{};  ///< Those in use come first.
};

/// A hyper-connection, for a model with n residual streams: adds the last sub-layer's output (`update`) to
/// them, then mixes the streams into the next sub-layer's input. With N = each stream normed with its part of
/// `gain`:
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

/// A manifold-constrained hyper-connection (mHC), as in GLM-5.3, for four residual streams X with nothing
/// pending. `mixes` has `mix_count` projections of each token's whole residual, before any norm. With d =
/// `epsilon`:
///   z = mixes / rms-denominator(all of X) * (scales[0] for 4 values, [1] for 4, [2] for 16) + bases
///   out = norm(the sum over i of (sigmoid(z[i]) + d) X[i]; gain),  out_weights[j] = 2 sigmoid(z[4 + j])
///   M[i][j] = (the softmax over j of z[8 + 4i + j]) + d
/// Then come `rounds` of Sinkhorn's iteration: each but the first divides M by its sums over j, plus d, and
/// each then divides it by its sums over i, plus d. Last, X[j] becomes the sum over i of M[i][j] X[i].
/// `out_weights` become the `weights` of the next update.
///
/// If `mixes` is null, it only writes out = norm(the mean of X; gain).
struct sinkhorn_connection_op {
  static constexpr int streams = 4, mix_count = streams * (2 + streams);

  stream_shape shape;
  float* residual;
  const float *mixes, *scales, *bases;
  int rounds;
  float epsilon;
  const float* gain;
  float* out;
  float* out_weights;
};

/// Adds Flash-Next's n-gram embedding to the residual. `key` and `value` are projections of table rows that
/// are looked up by hashes of the latest tokens. For each stream s, with norms taken stream by stream:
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
/// With `shape.decays_by_channel()`, `alpha` and `alpha_bias` have a value for each key channel, and row c of
/// S is multiplied by exp(least_log_decay sigmoid(-decay (alpha[c] + alpha_bias[c]))). `qkv` then holds the
/// queries of all the window's tokens, then their keys and then their values, and the L2 norms use
/// `channel_epsilon`.
///
/// S cannot be rolled back past a rejected draft. So decode does not store its own tokens' updates of S, but
/// writes their keys, values and gates to a log: a ring buffer in the recurrent state, indexed by position.
/// Each call first applies the logged positions from `segment::applied` up to `segment::position`, which are
/// the tokens accepted since, and stores S unless `segment::provisional` is set. Prefill then stores S again
/// after its last token. Applying a logged token must give the same bits as when it was first computed.
struct delta_op {
  delta_shape shape;
  std::size_t state_offset;
  const float *qkv, *z, *alpha, *beta;
  const float *conv, *decay, *alpha_bias, *gain;
  float* out;

  /// The address in `qkv` of a token's input to the convolution, from a head's first `channel` on.
  STRATA_HOST_DEVICE const float* input_of(int row, int channel, int window_rows) const {
    const int width = shape.decays_by_channel() ? shape.value_heads * shape.head_size : shape.channels();
    return qkv + static_cast<std::ptrdiff_t>(channel / width * window_rows + row) * width + channel % width;
  }
};

/// Causal attention, without its input and output projections. Queries and keys are normed head by head, if
/// they have a gain, and rotated by RoPE through the angles float(`segment::rope_steps`) * frequencies[i].
/// The window's keys and values are first written to the KV cache, and then read back in the cache's
/// precision. Query head h reads KV head h / (heads / kv_heads).
///
/// With an indexer (`indexer_shape`), attention is sparse: the indexer scores blocks of consecutive positions
/// by one "block key" each. A complete block's key is rope(norm(the mean of its raw index keys;
/// index_key_gain)) at the block's first position, stored as fp16. A block's score is the sum over index
/// heads of max(0, query . key), with the index queries normed and rotated likewise. A token attends to the
/// best `budget` complete blocks that it can see, ties going to the earlier, and to the positions after the
/// last complete block.
///
/// With `shape.latent`, `value` is unused, and the indexer differs. A raw index key is first layer-normed,
/// with `index_key_gain` and `index_key_bias`. A block's key is, channel by channel, the mean of those
/// weighted by the softmax over the block's positions m of index_gate + index_gate_bias[m]. Each head's term
/// of a score is multiplied by the token's `index_weights`, so that scores can be negative.
///
/// With a `shape.window`, a token attends to the positions above p - window. With `sinks`, the denominator of
/// head h's softmax also has the term exp(sinks[h]), which `shape.scale` does not multiply.
///
/// If `out` is null, it only writes the KV cache, and there are no queries. A call may overwrite the latest
/// positions, up to `rewritable_positions` of them (shapes.hpp).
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
  /// For a prefill with KV offload (`kv_offload_shape`). If not null, a copy on the device of this layer's
  /// parts of the offloaded KV pages, one after another. They are then read and written here, instead of in
  /// pinned RAM.
  std::byte* staged = nullptr;
  const float* sinks = nullptr;
  const float *index_gate = nullptr, *index_gate_bias = nullptr, *index_key_bias = nullptr,
              *index_weights = nullptr;
  float index_epsilon = 0;  ///< Of the layer norm.

  /// The address of this layer's part of a KV page.
  STRATA_HOST_DEVICE std::byte* part_of(std::byte* const* table, int page) const {
    if (staged && shape.offload.holds(page))
      return staged + (page - shape.offload.first) * shape.page_bytes();
    return table[page] + page_offset;
  }
  /// The same for a layer with a sliding window, whose pages are a ring in the recurrent state. A prefill
  /// chunk may be longer than the ring. So a back end can set `staged` to scratch of `staged_ring_bytes`,
  /// which then holds the pages after the chunk's first, and fill the ring once it has computed the
  /// attention.
  STRATA_HOST_DEVICE std::byte* ring_part_of(const segment& owner, int page) const {
    const int ahead = page - owner.position / page_positions;
    if (staged && ahead > 0) return staged + (ahead - 1) * shape.page_bytes();
    return owner.state + state_offset + page % shape.ring_pages() * shape.page_bytes();
  }
  static constexpr std::size_t staged_ring_bytes(const attention_shape& shape, pass kind, int rows) {
    return shape.window > 0 && kind == pass::prefill ? ceil_div(rows, page_positions) * shape.page_bytes()
                                                     : 0;
  }
  /// The first of a prefill chunk's `rows` tokens that the ring keeps.
  constexpr int first_kept_of(int rows) const {
    const int kept = shape.ring_pages() * page_positions;
    return rows > kept ? rows - kept : 0;
  }
  /// The address from which to read a KV page's block keys: one key for each block of positions, which sparse
  /// attention's indexer scores. For a page offloaded to RAM that is a copy on the device, and new keys must
  /// be written both there and to the page itself.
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

/// Multiplies each token's logits by `scale` in place, and reports the `count` greatest. With a `cap` above
/// zero, each scaled logit x first becomes cap * tanh(x / cap).
struct top_k_op {
  float* logits;
  int vocabulary;
  float scale;
  int count;         ///< At most `max_candidates` and `vocabulary`.
  best_logits* out;  ///< One for each token, in pinned host memory.
  float cap = 0;
};

inline constexpr int bucket_tokens = 128;
inline constexpr int word_signs = 32;

/// How the sign bits of an output head are stored. Its tokens are dealt into buckets like cards, so that the
/// common ones, which have neighbouring ids, seldom share a bucket.
struct sign_layout {
  int buckets;
  int words;  ///< For each token.

  static constexpr sign_layout of(const matrix& head) {
    return {ceil_div(head.rows, bucket_tokens), head.columns / word_signs};
  }
  constexpr std::size_t size() const { return index(buckets, 0); }

  /// The token at a place in a bucket. It may be past the end of the vocabulary.
  STRATA_HOST_DEVICE constexpr int token(int bucket, int place) const { return place * buckets + bucket; }
  /// Where a word of a bucket's first token is. The same word of the bucket's other tokens follows it.
  STRATA_HOST_DEVICE constexpr std::size_t index(int bucket, int word) const {
    return (static_cast<std::size_t>(bucket) * words + word) * bucket_tokens;
  }
  /// The bit of a word that is set if the word's i-th weight is positive.
  static constexpr int bit_of(int i) { return i % 4 * 8 + i / 4; }
};

/// Narrows the vocabulary for one draft, by reading one bit of each of the head's weights. The input is
/// rounded to int8 with one scale, and a token's score is the sum of the inputs where its weights are
/// positive. Each bucket's best token, the lowest of equals, joins the shortlist.
struct shortlist_op {
  const float* input;  ///< One token's `head.columns` values, a multiple of `word_signs`.
  matrix head;
  const std::uint32_t* signs;  ///< See `sign_layout`.
  std::int32_t* tokens;        ///< Receives each bucket's token, in pinned host memory.
  std::byte* rows;             ///< Receives those tokens' rows of `head`, as a matrix.
};

}  // namespace strata::detail
