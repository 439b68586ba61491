#pragma once

// What the steps of attention share. In order, they are:
//   store    norms and turns queries and keys, and fills the pages
//   select   scores the complete blocks, and picks each row's best
//   cache    in decode, brings the chosen blocks that are spilled onto the device
//   attend   `tiled` for a prompt's rows that see much of what precedes them, `listed` for all others
//
// A row takes its path, and sums in its order, by its position alone.

#include <type_traits>

#include "gpu/mixers/rows.hpp"
#include "strata/core/half.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {

inline constexpr int max_head_size = 256;

/// The rows of a tensor-core product.
inline constexpr int mma_rows = 16;

/// A decode row's positions are split into at most this many ranges, of whole tiles.
inline constexpr int max_ranges = 64;
inline constexpr int listed_tile = 64;

/// Sharing keys and values between rows beats gathering them until a row picks one block in this many.
inline constexpr int tiled_sparsity = 4;
static_assert(tiled_sparsity <= sizeof(std::int32_t), "a tiled row's flags must fit where its list would go");

/// So many adjacent blocks share a peak.
inline constexpr int octet_blocks = 8;

/// One range's softmax so far, in powers of two.
struct alignas(8) softmax_sums {
  float greatest;
  float total;
};

/// The parts of the workspace.
struct attention_scratch {
  float16* queries;
  float16* index_queries;
  /// `budget` words for each row: its blocks in ascending order or, if it is tiled, a byte for each block.
  std::int32_t* choices;
  /// From a segment's first row on: the blocks that are to be copied into the cache, and their number.
  std::int32_t *fills, *fill_counts;
  /// For each row of a batch: its blocks' scores and, from `peaks_offset`, the greatest of each octet of
  /// them.
  float* scores;
  int score_stride, peaks_offset;
  int batch_rows;
  float* range_values;  ///< By row, head and range; likewise `range_sums`.
  softmax_sums* range_sums;
  int ranges;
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

/// The first position that sees more than `blocks` complete blocks.
STRATA_HOST_DEVICE int first_beyond(const indexer_shape& indexer, int blocks) {
  return indexer.heads > 0 ? (blocks + 1) * indexer.block - 1 : INT32_MAX;
}
STRATA_HOST_DEVICE int first_sparse(const indexer_shape& indexer) {
  return first_beyond(indexer, indexer.budget);
}
STRATA_HOST_DEVICE int first_listed(const indexer_shape& indexer, pass kind) {
  return kind == pass::decode ? 0 : first_beyond(indexer, tiled_sparsity * indexer.budget);
}

/// log2 of a block's 2, 4 or 8 positions.
STRATA_HOST_DEVICE int block_shift(const indexer_shape& indexer) { return indexer.block / 4 + 1; }

/// Calls `visit` with two constants: the least of the compiled head sizes that is enough, and the format.
template <class Visit>
void with_head_layout(const attention_shape& shape, const Visit& visit) {
  const auto with_format = [&](auto size) {
    if (shape.kv == kv_format::fp16) return visit(size, std::integral_constant<kv_format, kv_format::fp16>{});
    visit(size, std::integral_constant<kv_format, kv_format::int8>{});
  };
  if (shape.head_size <= 64) return with_format(std::integral_constant<int, 64>{});
  if (shape.head_size <= 128) return with_format(std::integral_constant<int, 128>{});
  with_format(std::integral_constant<int, max_head_size>{});
}

/// One position's key or value in one head.
struct alignas(16) kv_row {
  std::byte* data;
  int to_scales;  ///< In bytes, from `data`.

  STRATA_DEVICE float16* scales() const { return reinterpret_cast<float16*>(data + to_scales); }
};

/// An int8 plane holds all its codes, offset by 128, before all its scales.
STRATA_DEVICE kv_row row_in(std::byte* plane, int slot, int size, kv_format format) {
  if (format == kv_format::fp16) return {plane + slot * size * 2, 0};
  return {plane + slot * size, (page_positions - slot) * size + slot * (size / 16)};
}

/// One sequence's pages in one layer. A page holds a plane of keys and a plane of values for each head, then
/// the block keys.
class kv_pages {
 public:
  STRATA_DEVICE kv_pages(const attention_op& op, const segment& owner) : op_(op), pages_(owner.pages) {}

  /// From a key to its value.
  STRATA_DEVICE int plane_bytes() const { return static_cast<int>(op_.shape.head_bytes()) * page_positions; }

  STRATA_DEVICE kv_row key(int position, int head) const {
    return row_in(page(position) + 2 * head * plane_bytes(), position & (page_positions - 1),
                  op_.shape.head_size, op_.shape.kv);
  }
  STRATA_DEVICE kv_row value(int position, int head) const {
    const kv_row row = key(position, head);
    return {row.data + plane_bytes(), row.to_scales};
  }
  /// Where it is read, and its place in its own page, which differ if that is spilled.
  STRATA_DEVICE float16* block_key(int block) const {
    return among(op_.block_keys_of(pages_, block * op_.shape.indexer.block / page_positions), block);
  }
  STRATA_DEVICE float16* own_block_key(int block) const {
    return among(page(block * op_.shape.indexer.block) + op_.shape.block_keys_offset(), block);
  }

 private:
  STRATA_DEVICE std::byte* page(unsigned position) const {
    return op_.part_of(pages_, static_cast<int>(position / page_positions));
  }
  STRATA_DEVICE float16* among(std::byte* keys, int block) const {
    const indexer_shape& indexer = op_.shape.indexer;
    return reinterpret_cast<float16*>(keys) +
           (block & ((page_positions >> block_shift(indexer)) - 1)) * indexer.head_size;
  }

  const attention_op& op_;
  std::byte* const* pages_;
};

/// `Count` adjacent fp16 values.
template <int Count>
struct alignas(2 * Count) half_run {
  std::uint32_t pairs[Count / 2];
};

/// `Count` adjacent values of a key or a value, as stored. Loading does not wait for memory; `halves` does.
template <kv_format Format, int Count>
struct stored_run {
  half_run<Count> run;

  STRATA_DEVICE void load(const kv_row& row, int first) {
    run = load_as<half_run<Count>>(row.data + 2 * first);
  }
  STRATA_DEVICE half_run<Count> halves() const { return run; }
};

template <int Count>
struct stored_run<kv_format::int8, Count> {
  std::uint32_t codes[2];
  std::uint32_t scale;

  STRATA_DEVICE void load(const kv_row& row, int first) {
    if constexpr (Count == 8) {
      const auto words = load_as<uint2>(row.data + first);
      codes[0] = words.x;
      codes[1] = words.y;
    } else {
      codes[0] = load_as<std::conditional_t<Count == 4, std::uint32_t, std::uint16_t>>(row.data + first);
    }
    scale = load_as<std::uint16_t>(row.scales() + (first >> 5));
  }

  /// The fp16 whose upper byte is 0x64 is 1024 plus its lower byte.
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
};

/// Adds the product over 32 dimensions, of which each lane holds the eight from 8 (lane % 4). The order of
/// the dimensions is not the instruction's, but both sides share it.
STRATA_DEVICE void multiply_runs(float (&sums)[4], const half_run<8>& upper, const half_run<8>& lower,
                                 const half_run<8>& column) {
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    mma_f16(sums, {upper.pairs[i], lower.pairs[i], upper.pairs[i + 1], lower.pairs[i + 1]},
            {column.pairs[i], column.pairs[i + 1]});
  }
}

/// The softmax of the two rows of a product that a lane takes part in, taken tile after tile. A score of
/// minus infinity is masked, and a tile with no others changes nothing.
class online_softmax {
 public:
  STRATA_DEVICE explicit online_softmax(float scale) : scale_(scale * 0x1.715476p0F) {}

  /// Turns scores into the left side of the product with the values, and rescales that product's sums.
  template <int Tiles, int Sums>
  STRATA_DEVICE void take(const float (&scores)[Tiles][4], std::uint32_t (&weights)[Tiles / 2][4],
                          float (&sums)[Sums][4]) {
    float shrink[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = -INFINITY;
#pragma unroll
      for (const auto& tile : scores) top = fmaxf(top, fmaxf(tile[2 * half], tile[2 * half + 1]));
      top = fmaxf(top, shuffle_xor(top, 1));
      top = fmaxf(fmaxf(top, shuffle_xor(top, 2)) * scale_, greatest_[half]);
      shrink[half] = fast_exp2(greatest_[half] - top);
      greatest_[half] = top;
      total_[half] *= shrink[half];
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        const float first = fast_exp2(fmaf(scores[tile][2 * half], scale_, -top));
        const float second = fast_exp2(fmaf(scores[tile][2 * half + 1], scale_, -top));
        total_[half] += first + second;
        weights[tile / 2][tile % 2 * 2 + half] = pack_f16x2(first, second);
      }
    }
    if (!ballot(shrink[0] != 1 || shrink[1] != 1)) return;
#pragma unroll
    for (auto& sum : sums) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sum[i] *= shrink[i / 2];
    }
  }

  STRATA_DEVICE softmax_sums result(int half) const {
    const float pair = total_[half] + shuffle_xor(total_[half], 1);
    return {greatest_[half], pair + shuffle_xor(pair, 2)};
  }

 private:
  float scale_;
  float greatest_[2] = {-1e30F, -1e30F};
  float total_[2] = {};
};

/// `Count` adjacent outputs of head `cell`, which is counted through the window's rows. Making one starts to
/// load its gates, so make all that fit in registers before writing any.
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
