#pragma once

// The dimensions of a model's parts, and the sizes of the recurrent state and KV pages that each part keeps
// for a sequence. A back end may lay those out as it likes within these sizes. Recurrent state starts zeroed;
// KV pages do not.

#include <cstddef>

#include "strata/core/ids.hpp"
#include "strata/core/kv_format.hpp"
#include "strata/quant/format.hpp"
#include "strata/quant/glu.hpp"

namespace strata::detail {

/// Every allocation, matrix, packed expert, state and workspace starts at a multiple of this many bytes.
/// Pointers to activations and to packed rows may point to any row within such a buffer.
inline constexpr std::size_t device_alignment = 256;

/// The most tokens that one sequence has in a decode step: its last token and its drafts.
inline constexpr int max_window_rows = 8;

/// The number of positions in a KV page.
inline constexpr int page_positions = 256;

/// The largest attention head. With an indexer it is half of this, unless attention is `latent`.
inline constexpr int max_head_size = 512;

/// The lengths, in positions, of the ring buffers in a sequence's recurrent state. `delta_ring` is for the
/// gated delta net's convolution inputs and its log of updates (`delta_op` in operations.hpp). `history_ring`
/// is for the n-gram convolution's inputs and sparse attention's per-token indexer keys. A ring is indexed by
/// position, so rejected drafts need no undoing: the next step overwrites them.
inline constexpr int delta_ring = 16;
inline constexpr int history_ring = 32;

/// How far a sequence can be rolled back: a step may start up to this many positions before the furthest one
/// written.
inline constexpr int rewritable_positions = 16;

STRATA_HOST_DEVICE constexpr std::size_t aligned(std::size_t bytes) {
  return round_up(bytes, device_alignment);
}

/// The residual: `count` streams of `width` floats for each token. More than one stream means
/// hyper-connections, which mix the streams into each sub-layer's input (`hyper_connection_op` in
/// operations.hpp).
struct stream_shape {
  int width = 0;
  int count = 1;
  int rank = 0;  ///< The inner width of a hyper-connection's low-rank gate.
  float epsilon = 0;

  STRATA_HOST_DEVICE constexpr int total() const { return width * count; }
};

/// The indexer of sparse attention, which selects the blocks of positions that a query attends to. It scores
/// each block by its "block key", which is made from the mean of the block's per-token indexer keys. With no
/// heads, attention is dense.
struct indexer_shape {
  int heads = 0;
  int head_size = 0;
  int block = 0;   ///< Positions in a block: 2, 4 or 8.
  int budget = 0;  ///< The most blocks that a query selects.
};

/// KV offload: a sequence's pages from `first` up to `end` lie in pinned RAM instead of on the device. Sparse
/// attention reads only the blocks of positions that its indexer selects, by scoring one "block key" for
/// each. Once a sequence has offloaded pages, its page table continues with extra device pages, in which each
/// layer has its usual part:
///   at `end`            a `cache_tag` for each slot of the block cache, initially zero
///   after it            a copy of each offloaded page's block keys
///   at `cache_first`    the block cache, which holds blocks that decode has selected; it has a page for
///                       each offloaded page, up to `cache_pages`
/// A back end need not use the block cache.
struct kv_offload_shape {
  int first = 0, end = 0;  ///< Both zero if nothing is offloaded.
  int cache_first = 0, cache_pages = 0;
  int copies_per_page = 0;  ///< How many offloaded pages' block keys fit in one extra device page.

  STRATA_HOST_DEVICE constexpr bool holds(int page) const { return page >= first && page < end; }
  STRATA_HOST_DEVICE constexpr int table_length() const { return cache_first + cache_pages; }
};

/// Says which block of positions a slot of the block cache holds. That is a direct-mapped cache in VRAM of KV
/// blocks that are offloaded to RAM (backends/gpu/mixers/attention_cache.cu).
struct cache_tag {
  int block;
  int claimant;  ///< Scratch for deciding which of several selected blocks gets the slot.
};

struct attention_shape {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;           ///< A multiple of 32, at most `max_head_size`.
  int rope_size = 0;           ///< The leading dimensions of a head that RoPE rotates.
  bool rope_adjacent = false;  ///< RoPE pairs (2i, 2i + 1), not (i, i + rope_size / 2).
  /// Each query head is followed by `head_size` inputs of a sigmoid output gate.
  bool gated = false;
  float rope_gain = 1;  ///< Multiplies RoPE's cosines and sines.
  float scale = 0;
  float epsilon = 0;
  kv_format kv = kv_format::fp16;
  indexer_shape indexer;
  kv_offload_shape offload{};
  /// If above zero, attention slides: a token sees only this many positions, its own included. The layer then
  /// has no indexer and no part in the KV pages. Its cache is a ring of `ring_pages()` in the recurrent
  /// state.
  int window = 0;
  bool norms_values = false;  ///< Each value head gets an RMS norm without a gain.
  /// Multi-head latent attention (MLA), as in GLM-5.3: there is one KV head, whose keys are also its values
  /// and are cached once. Its indexer has gates and weights (`attention_op`), and heads of at most 128.
  bool latent = false;

  /// A page has a plane of keys for each KV head and, unless attention is latent, one of values.
  STRATA_HOST_DEVICE constexpr int planes() const { return latent ? 1 : 2 * kv_heads; }

  /// The bytes of one position's key, or value, in one head. int8 has an fp16 scale for every 32 values.
  STRATA_HOST_DEVICE constexpr std::size_t head_bytes() const {
    return kv == kv_format::fp16 ? head_size * 2 : head_size + head_size / 16;
  }
  /// One layer's part of a KV page holds the keys and values, and then, from this offset, the block keys: one
  /// fp16 key for each block of positions, which sparse attention's indexer scores.
  STRATA_HOST_DEVICE constexpr std::size_t block_keys_offset() const {
    return head_bytes() * planes() * page_positions;
  }
  STRATA_HOST_DEVICE constexpr std::size_t block_keys_bytes() const {
    return indexer.heads ? sizeof(std::uint16_t) * (page_positions / indexer.block * indexer.head_size) : 0;
  }
  STRATA_HOST_DEVICE constexpr std::size_t page_bytes() const {
    return aligned(block_keys_offset() + block_keys_bytes());
  }
  /// The indexer scores every block's key for every token, so a page that is offloaded to RAM has a copy of
  /// those keys on the device. Returns that copy's address. The caller adds the layer's offset.
  STRATA_HOST_DEVICE std::byte* block_keys_copy(std::byte* const* table, int page) const {
    const int index = page - offload.first;
    return table[offload.end + 1 + index / offload.copies_per_page] +
           index % offload.copies_per_page * block_keys_bytes();
  }
  /// The layout for keeping the KV pages from `first` up to `end` in RAM, with up to `cache_pages` device
  /// pages to cache their blocks. It needs sparse attention, and `first` above zero.
  constexpr kv_offload_shape offloading(int first, int end, int cache_pages) const {
    const auto copies = static_cast<int>(page_bytes() / block_keys_bytes());
    const auto most_cached =
        static_cast<int>(page_bytes() / sizeof(cache_tag) * indexer.block / page_positions);
    return {first, end, end + 1 + ceil_div(end - first, copies),
            cache_pages < most_cached ? cache_pages : most_cached, copies};
  }
  /// The pages that a sliding window can touch. The positions beyond the window leave room for rejected
  /// drafts.
  STRATA_HOST_DEVICE constexpr int ring_pages() const { return ceil_div(window, page_positions) + 1; }
  /// Sparse attention's recurrent state is a ring buffer of the latest tokens' indexer keys, which are
  /// averaged into one key when their block of positions is complete. Latent attention keeps their gates too.
  STRATA_HOST_DEVICE constexpr std::size_t state_bytes() const {
    if (window > 0) return ring_pages() * page_bytes();
    return aligned(sizeof(float) * history_ring * indexer.head_size * (latent ? 2 : 1));
  }
};

/// The gated delta net, a linear attention. `delta_op` in operations.hpp has its formula.
struct delta_shape {
  int key_heads = 0;
  int value_heads = 0;
  int head_size = 0;  ///< The same for keys and values: 32, 64 or 128.
  int taps = 0;       ///< The convolution's kernel size, at most 8.
  /// Value head j reads key head j / (value_heads / key_heads), not j % key_heads.
  bool heads_grouped = false;
  bool sigmoid_gate = false;  ///< The output gate is a sigmoid, not SiLU.
  float epsilon = 0;
  /// If below zero, this is Kimi Delta Attention (KDA), in which each key channel has its own decay, whose
  /// log is above this bound. It needs heads of 128, as many key heads as value heads, and at most 4 taps.
  float least_log_decay = 0;

  /// KDA's epsilon for the L2 norm of queries and keys.
  static constexpr float channel_epsilon = 1e-6F;

  STRATA_HOST_DEVICE constexpr bool decays_by_channel() const { return least_log_decay < 0; }
  /// The floats that the log has room for, for each head and token.
  STRATA_HOST_DEVICE constexpr int logged_floats() const {
    return (decays_by_channel() ? 3 : 2) * head_size + 4;
  }

  STRATA_HOST_DEVICE constexpr int channels() const { return (2 * key_heads + value_heads) * head_size; }
  /// The recurrent state holds the heads' state matrices, a ring buffer of convolution inputs, and a ring
  /// buffer that logs each head's key, value and two gates for the decode tokens that are not yet applied to
  /// the matrices, because they may be rejected drafts.
  STRATA_HOST_DEVICE constexpr std::size_t state_bytes() const {
    const std::size_t logged = value_heads * logged_floats();
    return aligned(sizeof(float) *
                   (value_heads * head_size * head_size + delta_ring * (channels() + logged)));
  }
};

/// The convolution that follows Flash-Next's n-gram embedding (`ngram_op` in operations.hpp). It reaches at
/// most 16 positions back.
struct ngram_shape {
  int taps = 0;
  int dilation = 0;

  /// The recurrent state is a ring buffer of convolution inputs.
  STRATA_HOST_DEVICE static constexpr std::size_t state_bytes(const stream_shape& streams) {
    return aligned(sizeof(float) * history_ring * streams.total());
  }
};

/// One MoE layer's routed experts. A packed expert is its gate, up and down matrices in one buffer, each
/// stored as in a GGUF and starting at a multiple of `device_alignment`.
struct expert_shape {
  int width = 0;  ///< The size of an expert's input and output.
  int inner = 0;  ///< The intermediate size: the rows of the gate and up matrices.
  int count = 0;
  int top_k = 0;  ///< The experts that each token selects.
  weight_format gate{}, up{}, down{};
  glu_shape activation{};

  STRATA_HOST_DEVICE constexpr std::size_t weights() const { return static_cast<std::size_t>(width) * inner; }
  STRATA_HOST_DEVICE constexpr std::size_t up_offset() const { return aligned(bytes_of(gate, weights())); }
  STRATA_HOST_DEVICE constexpr std::size_t down_offset() const {
    return up_offset() + aligned(bytes_of(up, weights()));
  }
  STRATA_HOST_DEVICE constexpr std::size_t packed_bytes() const {
    return down_offset() + aligned(bytes_of(down, weights()));
  }
};

/// All that a back end needs to size its workspace. A part that the model lacks is all zeros.
struct model_shape {
  stream_shape streams;
  attention_shape attention;
  delta_shape delta;
  ngram_shape ngram;
  expert_shape experts;  ///< The weight formats vary by layer, so those given here mean nothing.
  int widest_input = 0;  ///< The most floats that a matmul reads for one token.
  int vocabulary = 0;
  attention_shape sliding_attention{};  ///< Of the layers with a sliding window. It has as many query heads.
  int head_input = 0;                   ///< The most columns of a matrix in a `project_heads_op`.
};

}  // namespace strata::detail
