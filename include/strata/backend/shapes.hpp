#pragma once

// The sizes of a model's parts, and of the state that each keeps for a sequence. A back end lays state out
// as it likes within these sizes. State starts zeroed; pages do not.

#include <cstddef>

#include "strata/core/ids.hpp"
#include "strata/core/kv_format.hpp"
#include "strata/quant/format.hpp"

namespace strata::detail {

/// Every allocation, matrix, packed expert, state and workspace starts at a multiple of this. Activations and
/// packed rows may start at any row of such a part.
inline constexpr std::size_t device_alignment = 256;

/// The most rows that one sequence has in a decode window.
inline constexpr int max_window_rows = 8;

/// Keys and values are stored in pages of this many positions.
inline constexpr int page_positions = 256;

/// Short histories are rings indexed by position, so rows that were not accepted need no undoing: the
/// next window writes over them.
inline constexpr int delta_ring = 16;
inline constexpr int history_ring = 32;

/// A window may start up to so many positions before the furthest one written.
inline constexpr int rewritable_positions = 16;

STRATA_HOST_DEVICE constexpr std::size_t aligned(std::size_t bytes) {
  return round_up(bytes, device_alignment);
}

/// The residual: `count` streams of `width`. More than one means hyper-connections.
struct stream_shape {
  int width = 0;
  int count = 1;
  int rank = 0;  ///< Of the mixer's gate.
  float epsilon = 0;

  STRATA_HOST_DEVICE constexpr int total() const { return width * count; }
};

/// Picks the blocks of positions that a query attends to. With no heads, attention is dense.
struct indexer_shape {
  int heads = 0;
  int head_size = 0;
  int block = 0;   ///< Positions in a block: 2, 4 or 8.
  int budget = 0;  ///< Blocks chosen.
};

/// A sequence's pages from `first` to `end` are spilled: they lie in pinned RAM. Once it has any, its table
/// goes on with pages on the device, in which each layer has its usual part:
///   at `end`            a `cache_tag` for each block of the cache, zero at first
///   after it            a copy of each spilled page's block keys
///   at `cache_first`    a cache of the blocks that decode has chosen, with a page for each
///                       spilled one, up to `cache_pages`
/// A back end need not use the cache.
struct kv_offload_shape {
  int first = 0, end = 0;  ///< Both zero if nothing spills.
  int cache_first = 0, cache_pages = 0;
  int copies_per_page = 0;

  STRATA_HOST_DEVICE constexpr bool holds(int page) const { return page >= first && page < end; }
  STRATA_HOST_DEVICE constexpr int table_length() const { return cache_first + cache_pages; }
};

struct cache_tag {
  int block;
  int claimant;  ///< Scratch.
};

struct attention_shape {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;           ///< A multiple of 32, at most 256.
  int rope_size = 0;           ///< The leading dimensions of a head that rope turns.
  bool rope_adjacent = false;  ///< Turns the pairs (2i, 2i + 1), not (i, i + rope_size / 2).
  bool gated = false;          ///< Each query head is followed by as many values of sigmoid output gate.
  float rope_gain = 1;         ///< Multiplies cosine and sine.
  float scale = 0;
  float epsilon = 0;
  kv_format kv = kv_format::fp16;
  indexer_shape indexer;
  kv_offload_shape offload{};

  /// One position's key, or its value, in one head.
  STRATA_HOST_DEVICE constexpr std::size_t head_bytes() const {
    return kv == kv_format::fp16 ? head_size * 2 : head_size + head_size / 16;
  }
  /// One layer's part of a page: keys and values, and then fp16 block keys.
  STRATA_HOST_DEVICE constexpr std::size_t block_keys_offset() const {
    return head_bytes() * 2 * kv_heads * page_positions;
  }
  STRATA_HOST_DEVICE constexpr std::size_t block_keys_bytes() const {
    return indexer.heads ? sizeof(std::uint16_t) * (page_positions / indexer.block * indexer.head_size) : 0;
  }
  STRATA_HOST_DEVICE constexpr std::size_t page_bytes() const {
    return aligned(block_keys_offset() + block_keys_bytes());
  }
  /// Where the copy of a spilled page's block keys lies, but for the layer's offset.
  STRATA_HOST_DEVICE std::byte* block_keys_copy(std::byte* const* table, int page) const {
    const int index = page - offload.first;
    return table[offload.end + 1 + index / offload.copies_per_page] +
           index % offload.copies_per_page * block_keys_bytes();
  }
  /// Needs an indexer, and a `first` above zero.
  constexpr kv_offload_shape offloading(int first, int end, int cache_pages) const {
    const auto copies = static_cast<int>(page_bytes() / block_keys_bytes());
    const auto most_cached =
        static_cast<int>(page_bytes() / sizeof(cache_tag) * indexer.block / page_positions);
    return {first, end, end + 1 + ceil_div(end - first, copies),
            cache_pages < most_cached ? cache_pages : most_cached, copies};
  }
  /// A ring of raw indexer keys.
  STRATA_HOST_DEVICE constexpr std::size_t state_bytes() const {
    return aligned(sizeof(float) * history_ring * indexer.head_size);
  }
};

/// The gated delta net.
struct delta_shape {
  int key_heads = 0;
  int value_heads = 0;
  int head_size = 0;           ///< Of keys and values alike: 32, 64 or 128.
  int taps = 0;                ///< Of the convolution: at most 8.
  bool heads_grouped = false;  ///< Value head j reads key head j / ratio, not j % key_heads.
  bool sigmoid_gate = false;   ///< The output gate is a sigmoid, not SiLU.
  float epsilon = 0;

  STRATA_HOST_DEVICE constexpr int channels() const { return (2 * key_heads + value_heads) * head_size; }
  /// The matrices, a ring of convolution inputs, and a ring that logs each head's key, value and two gates.
  STRATA_HOST_DEVICE constexpr std::size_t state_bytes() const {
    const std::size_t logged = value_heads * (2 * head_size + 4);
    return aligned(sizeof(float) *
                   (value_heads * head_size * head_size + delta_ring * (channels() + logged)));
  }
};

/// The convolution that follows the n-gram embedding. It reaches at most 16 positions back.
struct ngram_shape {
  int taps = 0;
  int dilation = 0;

  /// A ring of convolution inputs.
  STRATA_HOST_DEVICE static constexpr std::size_t state_bytes(const stream_shape& streams) {
    return aligned(sizeof(float) * history_ring * streams.total());
  }
};

/// One layer's routed experts. Packed, an expert is its gate, up and down matrices, each as in a GGUF.
struct expert_shape {
  int width = 0;  ///< Of input and output.
  int inner = 0;
  int count = 0;
  int top_k = 0;  ///< For each row.
  weight_format gate{}, up{}, down{};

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
  expert_shape experts;  ///< Its formats vary by layer, and mean nothing here.
  int widest_input = 0;  ///< The most floats that a projection reads for one row of a window.
  int vocabulary = 0;
};

}  // namespace strata::detail
