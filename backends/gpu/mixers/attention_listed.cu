// Attention of one token over its own list of positions, for decode and for very sparse prefill. The query
// heads that share a KV head are the rows of the MMAs. Keys and values are each used once, so they go from
// global memory straight into fragments. For each tile of 64 positions, a block's warps divide the positions
// to compute the scores, and divide the head's dimensions to compute the outputs.

#include "gpu/mixers/attention.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int block_warps = listed_tile / 16;
constexpr int block_threads = block_warps * warp_size;
constexpr int merge_threads = 2 * warp_size;

/// The positions that a token attends to. While attention is dense, these are all from `first` up to its own.
/// Once it is sparse, they are those of the selected blocks, and then those of the last, incomplete block.
class position_list {
 public:
  STRATA_DEVICE position_list(const indexer_shape& indexer, const attention_scratch& scratch, int row,
                              int position, int first)
      : shift_(block_shift(indexer)), size_(position + 1 - first), skipped_(first) {
    if (position < first_sparse(indexer)) return;
    blocks_ = row_at(scratch.choices, row, indexer.budget);
    chosen_ = indexer.budget * indexer.block;
    skipped_ = (size_ & -indexer.block) - chosen_;
    size_ -= skipped_;
  }

  STRATA_DEVICE int size() const { return size_; }
  /// The number of positions in each of a decode token's split-K ranges.
  STRATA_DEVICE int range() const { return ceil_div(size_, listed_tile * max_ranges) * listed_tile; }

  STRATA_DEVICE int operator[](int index) const {
    return index < chosen_ ? blocks_[index >> shift_] << shift_ | (index & ((1 << shift_) - 1))
                           : index + skipped_;
  }

 private:
  const std::int32_t* blocks_ = nullptr;
  int shift_, size_, skipped_, chosen_ = 0;
};

/// One warp's 16 keys of a tile, in registers.
template <int Size, kv_format Format>
class key_fragments {
 public:
  static constexpr int runs = Size / 32;

  /// The queries in shared memory, indexed by run of 32 dimensions, upper or lower eight heads, and lane.
  using query_fragments = half_run<8>[runs][2][warp_size];

  STRATA_DEVICE void load(const kv_row* tile, int size) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const kv_row row = tile[16 * warp_of_thread() + 8 * half + lane_index() / 4];
#pragma unroll
      for (int run = 0; run < runs; ++run)
        if (32 * run < size) keys_[half][run].load(row, 32 * run + lane_index() % 4 * 8);
    }
  }

  /// Multiplies the queries by the warp's keys, and writes that part of the tile's scores to shared memory.
  STRATA_DEVICE void score(const query_fragments& queries, float4 (*scores)[warp_size]) const {
    float sums[2][4] = {};
#pragma unroll
    for (int run = 0; run < runs; ++run) {
      const half_run<8> upper = queries[run][0][lane_index()], lower = queries[run][1][lane_index()];
#pragma unroll
      for (int half = 0; half < 2; ++half) multiply_runs(sums[half], upper, lower, keys_[half][run].halves());
    }
#pragma unroll
    for (int half = 0; half < 2; ++half)
      scores[2 * warp_of_thread() + half][lane_index()] = {sums[half][0], sums[half][1], sums[half][2],
                                                           sums[half][3]};
  }

 private:
  stored_run<Format, 8> keys_[2][runs] = {};
};

/// One warp's quarter of the dimensions of a tile's values, in registers. Column n of the j-th MMA is
/// dimension n * width + j of that quarter, so that a lane loads adjacent dimensions.
template <int Size, kv_format Format>
class value_fragments {
 public:
  static constexpr int width = Size / 32;
  static constexpr int steps = listed_tile / 16;

  STRATA_DEVICE static int first_dimension(int column) { return (8 * warp_of_thread() + column) * width; }

  STRATA_DEVICE void load(const kv_row* tile, int size, int plane_bytes) {
    const int first = min(first_dimension(lane_index() / 4), size - width);
#pragma unroll
    for (int i = 0; i < 4 * steps; ++i) {
      const kv_row key = tile[i / 2 * 8 + lane_index() % 4 * 2 + i % 2];
      values_[i / 4][i % 4].load({key.data + plane_bytes, key.to_scales}, first);
    }
  }

  STRATA_DEVICE void accumulate(const std::uint32_t (&weights)[steps][4], float (&sums)[width][4]) const {
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      half_run<width> rows[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) rows[i] = values_[step][i].halves();
#pragma unroll
      for (int j = 0; j < width; ++j) {
        const std::uint32_t selection = j % 2 ? 0x7632 : 0x5410;
        mma_f16(sums[j], weights[step],
                {byte_perm(rows[0].pairs[j / 2], rows[1].pairs[j / 2], selection),
                 byte_perm(rows[2].pairs[j / 2], rows[3].pairs[j / 2], selection)});
      }
    }
  }

 private:
  stored_run<Format, width> values_[steps][4];
};

/// Up to 16 query heads of one token that share a KV head: the rows of one MMA.
struct head_group {
  int kv_head;
  int first_cell;  ///< token * heads + head, for the group's first head.
  int count;
};

STRATA_HOST_DEVICE int groups_per_kv_head(const attention_shape& shape) {
  return ceil_div(shape.heads / shape.kv_heads, mma_rows);
}

STRATA_DEVICE head_group group_at(const attention_shape& shape, int row, int index) {
  const int sharing = shape.heads / shape.kv_heads, groups = groups_per_kv_head(shape);
  const int kv_head = index / groups, first = index % groups * mma_rows;
  return {kv_head, row * shape.heads + kv_head * sharing + first, min(sharing - first, mma_rows)};
}

template <int Runs>
STRATA_DEVICE void stage_queries(half_run<8> (&to)[Runs][2][warp_size], const float16* queries,
                                 const head_group& group, int size) {
#pragma unroll
  for (int round = 0; round < 2 * Runs; round += block_warps) {
    const int run = (round + warp_of_thread()) / 2, half = warp_of_thread() % 2;
    const int head = 8 * half + lane_index() / 4;
    const bool exists = head < group.count && 32 * run < size;
    const int offset = exists ? head * size + 32 * run + lane_index() % 4 * 8 : 0;
    copy_async16(&to[run][half][lane_index()], row_at(queries, group.first_cell, size) + offset, exists);
  }
  commit_copies();
}

/// Reads a tile's scores from shared memory, and masks all but the first `count` positions.
STRATA_DEVICE void gather_scores(float (&to)[listed_tile / 8][4], const float4 (*scores)[warp_size],
                                 int count) {
#pragma unroll
  for (int part = 0; part < listed_tile / 8; ++part) {
    const float4 four = scores[part][lane_index()];
    const int left = count - 8 * part - lane_index() % 4 * 2;
    to[part][0] = left > 0 ? four.x : -INFINITY;
    to[part][1] = left > 1 ? four.y : -INFINITY;
    to[part][2] = left > 0 ? four.z : -INFINITY;
    to[part][3] = left > 1 ? four.w : -INFINITY;
  }
}

/// Writes a prefill token's final outputs, or a decode token's partial outputs for one split-K range.
template <class Values, bool General>
STRATA_DEVICE void write_group(const attention_op& op, const attention_scratch& scratch,
                               const head_group& group, const online_softmax& softmax,
                               const float (&sums)[Values::width][4]) {
  const int size = op.shape.head_size, first = Values::first_dimension(lane_index() % 4 * 2);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const softmax_sums result = softmax.result(half);
    const int head = 8 * half + lane_index() / 4, cell = group.first_cell + head;
    if (head >= group.count || first >= size) continue;
    using outputs = output_run<2 * Values::width>;
    typename outputs::floats run;
#pragma unroll
    for (int i = 0; i < 2 * Values::width; ++i)
      run.at[i] = sums[i % Values::width][2 * half + i / Values::width];
    if (scratch.ranges == 0) {
      outputs(op, cell, first).write(op, cell, first, run, denominator_of<General>(op, cell, result));
      continue;
    }
    const int range = cell * scratch.ranges + blockIdx.z;
    store_as(row_at(scratch.range_values, range, size) + first, run);
    if (first == 0) scratch.range_sums[range] = result;
  }
}

/// Thread block (x, y, z) takes token x, head group y and split-K range z. It loads the next tile while it
/// computes, unless the heads are so wide that keys and values must take turns in the registers.
template <int Size, kv_format Format, bool General>
__global__ void __launch_bounds__(block_threads)
    attention_listed(window rows, attention_op op, attention_scratch scratch) {
  using key_type = key_fragments<Size, Format>;
  using value_type = value_fragments<Size, Format>;
  constexpr bool wide = Size > warp_dimensions;
  STRATA_SHARED(queries, typename key_type::query_fragments);
  STRATA_SHARED(scores, float4[2][listed_tile / 8][warp_size]);
  STRATA_SHARED(places, kv_row[2][listed_tile]);
  release_dependents();
  const int row = blockIdx.x, size = op.shape.head_size;
  const head_group group = group_at(op.shape, row, blockIdx.y);
  await_inputs();

  const segment owner = owner_of(rows, row);
  const int position = position_of(owner, row);
  const position_list list(op.shape.indexer, scratch, row, position,
                           first_visible<General>(op.shape, position));
  const int range = scratch.ranges > 0 ? list.range() : list.size();
  const int begin = blockIdx.z * range, end = min(begin + range, list.size());
  if (position < first_listed(op.shape.indexer, rows.kind) || begin >= end) return;

  // Indices past the end are clamped to the last position, so that no unwritten KV entry is read.
  const basic_kv_pages<General> pages(op, owner);
  const auto place = [&](int index) { return pages.key(list[min(index, end - 1)], group.kv_head); };
  stage_queries(queries, scratch.queries, group, size);
  places[threadIdx.x / listed_tile][threadIdx.x % listed_tile] = place(begin + threadIdx.x);
  sync_block();
  key_type keys;
  value_type values;
  if constexpr (!wide) {
    keys.load(places[0], size);
    values.load(places[0], size, pages.plane_bytes());
  }
  await_copies<0>();
  sync_block();

  online_softmax softmax(op.shape.scale);
  float sums[value_type::width][4] = {};
  for (int first = begin, side = 0; first < end; first += listed_tile, side ^= 1) {
    const bool more = !wide && first + listed_tile < end;
    const bool overlaps = threadIdx.x < listed_tile && first + 2 * listed_tile < end;
    const kv_row ahead = overlaps ? place(first + 2 * listed_tile + threadIdx.x) : kv_row{};
    if constexpr (wide) {
      keys = {};
      keys.load(places[side], size);
    }
    keys.score(queries, scores[side]);
    if constexpr (wide) values.load(places[side], size, pages.plane_bytes());
    sync_block();
    if (more) keys.load(places[side ^ 1], size);
    if (overlaps) places[side][threadIdx.x] = ahead;

    float tile_scores[listed_tile / 8][4];
    std::uint32_t weights[value_type::steps][4];
    gather_scores(tile_scores, scores[side], end - first);
    softmax.take(tile_scores, weights, sums);
    values.accumulate(weights, sums);
    if (more) values.load(places[side ^ 1], size, pages.plane_bytes());
  }
  write_group<value_type, General>(op, scratch, group, softmax, sums);
}

/// The split-K reduction: merges a decode token's ranges, rescaling each to the overall softmax maximum. A
/// warp takes 16 dimensions of one head, and a lane takes four of them in every eighth range.
template <bool General>
__global__ void __launch_bounds__(merge_threads)
    attention_merge(window rows, attention_op op, attention_scratch scratch) {
  using outputs = output_run<4>;
  release_dependents();
  const int size = op.shape.head_size, first = 32 * blockIdx.x + 16 * warp_of_thread() + lane_index() % 4 * 4;
  const int row = blockIdx.z, cell = row * op.shape.heads + blockIdx.y, slot = lane_index() / 4;
  const softmax_sums* sums_from = scratch.range_sums + cell * scratch.ranges + slot;
  const float* values_from = row_at(scratch.range_values, cell * scratch.ranges + slot, size) + first;
  await_inputs();
  const outputs output(op, cell, first);
  const int position = position_of(owner_of(rows, row), row);
  const position_list list(op.shape.indexer, scratch, row, position,
                           first_visible<General>(op.shape, position));

  softmax_sums sums[max_ranges / 8];
  outputs::floats values[max_ranges / 8];
#pragma unroll
  for (int i = 0; i < max_ranges / 8; ++i) {
    const bool exists = (8 * i + slot) * list.range() < list.size();
    sums[i] = exists ? sums_from[8 * i] : softmax_sums{-INFINITY, 0};
    values[i] = exists ? load_as<outputs::floats>(values_from + 8 * i * size) : outputs::floats{};
  }
  float greatest = -INFINITY, total = 0;
#pragma unroll
  for (const softmax_sums& range : sums) greatest = fmaxf(greatest, range.greatest);
#pragma unroll
  for (int apart = 4; apart < warp_size; apart *= 2) greatest = fmaxf(greatest, shuffle_xor(greatest, apart));

  outputs::floats joined{};
#pragma unroll
  for (int i = 0; i < max_ranges / 8; ++i) {
    const float weight = fast_exp2(sums[i].greatest - greatest);
    total = fmaf(weight, sums[i].total, total);
#pragma unroll
    for (int d = 0; d < 4; ++d) joined.at[d] = fmaf(weight, values[i].at[d], joined.at[d]);
  }
#pragma unroll
  for (int apart = 4; apart < warp_size; apart *= 2) {
    total += shuffle_xor(total, apart);
#pragma unroll
    for (float& value : joined.at) value += shuffle_xor(value, apart);
  }
  if (slot == 0) output.write(op, cell, first, joined, denominator_of<General>(op, cell, {greatest, total}));
}

}  // namespace

void attend_listed(const stream& on, const window& rows, const attention_op& op,
                   const attention_scratch& scratch) {
  const attention_shape& shape = op.shape;
  const dim3 grid(rows.rows, shape.kv_heads * groups_per_kv_head(shape), max(scratch.ranges, 1));
  with_head_layout(op, [&](auto size, auto format, auto general) {
    launch(on, entry_point<attention_listed<size(), format(), general()>>, grid, block_threads, 0, rows, op,
           scratch);
  });
  if (scratch.ranges > 0)
    launch(on, is_general(op) ? entry_point<attention_merge<true>> : entry_point<attention_merge<false>>,
           dim3(shape.head_size / 32, shape.heads, rows.rows), merge_threads, 0, rows, op, scratch);
}

}  // namespace strata::detail::gpu
