#pragma once

// What the attention kernels share. In order, the steps are:
//   store    applies RMS norm and RoPE to queries and keys, and writes the KV cache
//   select   (sparse attention) scores each complete block of positions, and takes each token's top-k
//   cache    in decode, copies selected blocks that are offloaded to RAM into a cache in VRAM
//   attend   `tiled` for prefill tokens that attend to much of their context, `listed` for all others
//
// Within a pass, a token's position alone decides which kernel it takes and the order of its sums, so
// batching does not change its result.
//
// Kernels with `General` false leave out sliding windows, sinks, the values' norm and latent attention. They
// exist only for heads of 256, which have no register to spare.

#include <type_traits>

#include "gpu/matrix/warp_tile.hpp"
#include "gpu/mixers/rows.hpp"
#include "strata/core/half.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {

/// The most dimensions of a head whose queries and outputs fit in one warp's registers.
inline constexpr int warp_dimensions = 256;

inline constexpr float log2_e = 0x1.715476p0F;

/// Split-K in decode: a token's positions are split into at most this many ranges, each of whole tiles.
inline constexpr int max_ranges = 64;
inline constexpr int listed_tile = 64;

/// Sharing KV tiles between tokens (`tiled`) is faster than gathering for each token (`listed`), as long as a
/// token selects at least one block in this many.
inline constexpr int tiled_sparsity = 4;
static_assert(tiled_sparsity <= sizeof(std::int32_t), "a tiled row's flags must fit where its list would go");

/// The indexer also stores the maximum score (the peak) of each octet: a run of this many adjacent blocks.
inline constexpr int octet_blocks = 8;

/// The online softmax's maximum and denominator for one range of positions. Scores are in base 2.
struct alignas(8) softmax_sums {
  float greatest;
  float total;
};

/// The buffers in the workspace that pass data between the steps.
struct attention_scratch {
  float16* queries;
  float16* index_queries;
  /// The selected blocks, in `budget` words for each token: their indices in ascending order or, for a token
  /// of the tiled kernel, a flag byte for each block.
  std::int32_t* choices;
  /// For each segment, stored at its first token: the blocks to copy into the VRAM cache, and their number.
  std::int32_t *fills, *fill_counts;
  /// For each token of a batch: the scores of its blocks and, from `peaks_offset`, the peak of each octet.
  float* scores;
  int score_stride, peaks_offset;
  int batch_rows;
  float* range_values;  ///< Split-K partial outputs by token, head and range; likewise `range_sums`.
  softmax_sums* range_sums;
  int ranges;
  std::byte* staged;  ///< For a sliding window in prefill: see `attention_op::ring_part_of`.
  int first_stored;   ///< The first token that `store_rows` takes.
};

void store_rows(const stream& on, const window& rows, const attention_op& op,
                const attention_scratch& scratch);
void select_blocks(const stream& on, const window& rows, const attention_op& op,
                   const attention_scratch& scratch);
void cache_blocks(const stream& on, const window& rows, const attention_op& op,
                  const attention_scratch& scratch);
void attend_listed(const stream& on, const window& rows, const attention_op& op,
                   const attention_scratch& scratch);
void attend_tiled(const stream& on, const window& rows, const attention_op& op,
                  const attention_scratch& scratch);

inline bool is_general(const attention_op& op) {
  const attention_shape& shape = op.shape;
  return shape.head_size <= 128 || shape.head_size > warp_dimensions || shape.window > 0 ||
         shape.norms_values || shape.latent || op.sinks;
}

/// The first position that a token can see.
template <bool General>
STRATA_DEVICE int first_visible(const attention_shape& shape, int position) {
  return General && shape.window > 0 ? max(position + 1 - shape.window, 0) : 0;
}

/// The denominator of a finished softmax, with the head's sink. `cell` is token * heads + head.
template <bool General>
STRATA_DEVICE float denominator_of(const attention_op& op, int cell, const softmax_sums& sums) {
  if (!General || !op.sinks) return sums.total;
  return sums.total + fast_exp2(op.sinks[cell % op.shape.heads] * log2_e - sums.greatest);
}

/// The first position whose context holds more than `blocks` complete blocks. Without an indexer there is
/// none.
STRATA_HOST_DEVICE int first_beyond(const indexer_shape& indexer, int blocks) {
  return indexer.heads > 0 ? (blocks + 1) * indexer.block - 1 : INT32_MAX;
}
STRATA_HOST_DEVICE int first_sparse(const indexer_shape& indexer) {
  return first_beyond(indexer, indexer.budget);
}
STRATA_HOST_DEVICE int first_listed(const indexer_shape& indexer, pass kind) {
  return kind == pass::decode ? 0 : first_beyond(indexer, tiled_sparsity * indexer.budget);
}

/// log2 of the number of positions in a block, which is 2, 4 or 8.
STRATA_HOST_DEVICE int block_shift(const indexer_shape& indexer) { return indexer.block / 4 + 1; }

/// Calls `visit` with three compile-time constants: the smallest compiled head size that holds the shape's,
/// the KV cache's format, and `is_general`.
template <class Visit>
void with_head_layout(const attention_op& op, const Visit& visit) {
  const auto with_format = [&](auto size, auto general) {
    if (op.shape.kv == kv_format::fp16)
      return visit(size, std::integral_constant<kv_format, kv_format::fp16>{}, general);
    visit(size, std::integral_constant<kv_format, kv_format::int8>{}, general);
  };
  const int size = op.shape.head_size;
  if (!is_general(op)) return with_format(std::integral_constant<int, 256>{}, std::false_type{});
  if (size <= 64) return with_format(std::integral_constant<int, 64>{}, std::true_type{});
  if (size <= 128) return with_format(std::integral_constant<int, 128>{}, std::true_type{});
  if (size <= 256) return with_format(std::integral_constant<int, 256>{}, std::true_type{});
  with_format(std::integral_constant<int, max_head_size>{}, std::true_type{});
}

/// The address of one position's key or value in one KV head.
struct alignas(16) kv_row {
  std::byte* data;
  int to_scales;  ///< For int8, the offset of the row's scales from `data`, in bytes.

  STRATA_DEVICE float16* scales() const { return reinterpret_cast<float16*>(data + to_scales); }
};

/// The row at index `slot` of a plane, which holds one head's keys or values for one page. An int8 plane
/// holds all its codes, offset by 128, and then all its scales: one fp16 for every 32 codes.
STRATA_DEVICE kv_row row_in(std::byte* plane, int slot, int size, kv_format format) {
  if (format == kv_format::fp16) return {plane + slot * size * 2, 0};
  return {plane + slot * size, (page_positions - slot) * size + slot * (size / 16)};
}

/// Addresses one sequence's KV pages in one layer. A page holds a plane of keys and a plane of values for
/// each KV head, and then the indexer's key for each block.
template <bool General>
class basic_kv_pages {
 public:
  STRATA_DEVICE basic_kv_pages(const attention_op& op, const segment& owner) : op_(op), owner_(owner) {}

  /// The distance from a key to its value. That is the size of a plane, unless the two are one.
  STRATA_DEVICE int plane_bytes() const {
    return General && op_.shape.latent ? 0 : static_cast<int>(op_.shape.head_bytes()) * page_positions;
  }

  STRATA_DEVICE kv_row key(int position, int head) const {
    return row_in(page(position) + 2 * head * plane_bytes(), position & (page_positions - 1),
                  op_.shape.head_size, op_.shape.kv);
  }
  STRATA_DEVICE kv_row value(int position, int head) const {
    const kv_row row = key(position, head);
    return {row.data + plane_bytes(), row.to_scales};
  }
  /// `block_key` is where the indexer reads a block's key, and `own_block_key` is the key's place in the
  /// block's own page. They differ only if that page is offloaded to RAM.
  STRATA_DEVICE float16* block_key(int block) const {
    return among(op_.block_keys_of(owner_.pages, block * op_.shape.indexer.block / page_positions), block);
  }
  STRATA_DEVICE float16* own_block_key(int block) const {
    return among(page(block * op_.shape.indexer.block) + op_.shape.block_keys_offset(), block);
  }

 private:
  STRATA_DEVICE std::byte* page(unsigned position) const {
    const auto index = static_cast<int>(position / page_positions);
    return General && op_.shape.window > 0 ? op_.ring_part_of(owner_, index)
                                           : op_.part_of(owner_.pages, index);
  }
  STRATA_DEVICE float16* among(std::byte* keys, int block) const {
    const indexer_shape& indexer = op_.shape.indexer;
    return reinterpret_cast<float16*>(keys) +
           (block & ((page_positions >> block_shift(indexer)) - 1)) * indexer.head_size;
  }

  const attention_op& op_;
  segment owner_;
};

using kv_pages = basic_kv_pages<false>;

/// `Count` adjacent elements of a key or value, in the KV cache's format. `load` only issues the loads, so
/// their latency can overlap other work; `halves` and `value` consume them, and convert to fp16 and to float.
template <kv_format Format, int Count>
struct stored_run {
  half_run<Count> run;

  STRATA_DEVICE void load(const kv_row& row, int first) {
    run = load_as<half_run<Count>>(row.data + 2 * first);
  }
  STRATA_DEVICE half_run<Count> halves() const { return run; }
  STRATA_DEVICE float value(int i) const { return run.value(i); }
};

template <int Count>
struct stored_run<kv_format::int8, Count> {
  std::uint32_t codes[Count < 8 ? 2 : Count / 4];
  std::uint32_t scale;

  STRATA_DEVICE void load(const kv_row& row, int first) {
    if constexpr (Count == 16) {
      const auto words = load_as<uint4>(row.data + first);
      memcpy(codes, &words, sizeof words);
    } else if constexpr (Count == 8) {
      const auto words = load_as<uint2>(row.data + first);
      codes[0] = words.x;
      codes[1] = words.y;
    } else {
      codes[0] = load_as<std::conditional_t<Count == 4, std::uint32_t, std::uint16_t>>(row.data + first);
    }
    scale = load_as<std::uint16_t>(row.scales() + (first >> 5));
  }

  /// Dequantises without integer conversions: the fp16 whose upper byte is 0x64 equals 1024 plus its lower
  /// byte, so subtracting 1152 also removes the codes' offset of 128.
  STRATA_DEVICE half_run<Count> halves() const {
    constexpr std::uint32_t ones = 0x3C003C00, minus_1152 = 0xE480E480;
    const std::uint32_t scales = byte_perm(scale, 0, 0x1010);
    half_run<Count> run;
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) {
      const std::uint32_t biased = byte_perm(codes[i / 2], 0x64, i % 2 ? 0x4342 : 0x4140);
      run.pairs[i] = fma_f16x2(fma_f16x2(biased, ones, minus_1152), scales, 0);
    }
    return run;
  }

  /// Likewise, the float whose upper bytes are 0x4700 equals 32768 plus its third byte. The result is exact.
  STRATA_DEVICE float value(int i) const {
    const float factor = to_float(float16{static_cast<std::uint16_t>(scale)});
    const auto biased = bits_as<float>(byte_perm(codes[i / 4], 0x47, 0x4505 | i % 4 << 4));
    return fmaf(biased, factor, -(32768 + 128) * factor);
  }
};

/// Online softmax, as in FlashAttention, for the rows of a warp's tile of which a lane holds a part. A score
/// of minus infinity is masked out, and a fully masked tile changes nothing.
class online_softmax {
  static constexpr int rows = warp_tile::lane_rows;

 public:
  STRATA_DEVICE explicit online_softmax(float scale) : scale_(scale * log2_e) {
#pragma unroll
    for (float& greatest : greatest_) greatest = -1e30F;
  }

  /// Takes one tile of scores. Writes their unnormalised probabilities to `weights`, for the matmul with the
  /// values, and rescales that matmul's accumulators `sums` if the maximum has risen.
  template <int Parts, int Sums>
  STRATA_DEVICE void take(const float (&scores)[Parts][4], warp_tile::weight_operand (&weights)[Parts / 2],
                          float (&sums)[Sums][4]) {
    using warp_tile::at, warp_tile::lane_columns;
    float shrink[rows];
    bool has_risen = false;
#pragma unroll
    for (int r = 0; r < rows; ++r) {
      float top = -INFINITY;
#pragma unroll
      for (int c = 0; c < 4 * Parts / rows; c += 2)
        top = fmaxf(top, fmaxf(at(scores, r, c), at(scores, r, c + 1)));
      top = warp_tile::across_row(top, [](float a, float b) { return fmaxf(a, b); });
      top = fmaxf(top * scale_, greatest_[r]);
      shrink[r] = fast_exp2(greatest_[r] - top);
      has_risen |= shrink[r] != 1;
      greatest_[r] = top;
      total_[r] *= shrink[r];
#pragma unroll
      for (int c = 0; c < 4 * Parts / rows; c += 2) {
        const float first = fast_exp2(fmaf(at(scores, r, c), scale_, -top));
        const float second = fast_exp2(fmaf(at(scores, r, c + 1), scale_, -top));
        total_[r] += first + second;
        weights[c / lane_columns].set(r, c % lane_columns, first, second);
      }
    }
    if (!ballot(has_risen)) return;
#pragma unroll
    for (int i = 0; i < 4 * Sums; ++i) at(sums, i % rows, i / rows) *= shrink[i % rows];
  }

  STRATA_DEVICE softmax_sums result(int r) const {
    return {greatest_[r], warp_tile::across_row(total_[r], [](float a, float b) { return a + b; })};
  }

 private:
  float scale_;
  float greatest_[rows];
  float total_[rows] = {};
};

/// Normalises, gates and writes `Count` adjacent outputs of one head. `cell` is token * heads + head. The
/// constructor issues the loads of the output gates, so construct as many as fit in registers before writing.
template <int Count>
class output_run {
 public:
  struct alignas(Count < 4 ? 4 * Count : 16) floats {
    float at[Count];
  };

  output_run() = default;
  STRATA_DEVICE output_run(const attention_op& op, int cell, int first) {
    if (op.shape.gated) gates_ = load_as<floats>(row_at(op.query, 2 * cell + 1, op.shape.head_size) + first);
  }

  STRATA_DEVICE void write(const attention_op& op, int cell, int first, floats sums, float total) const {
    const float scale = fast_reciprocal(total);
#pragma unroll
    for (int i = 0; i < Count; ++i) sums.at[i] *= op.shape.gated ? scale * fast_sigmoid(gates_.at[i]) : scale;
    store_as(row_at(op.out, cell, op.shape.head_size) + first, sums);
  }

 private:
  floats gates_{};
};

}  // namespace strata::detail::gpu
