// Attention of one token over its own list of positions, for decode and for very sparse prefill. The query
// heads that share a KV head are the rows of the matmuls. Keys and values are each used once, so they go from
// global memory straight into registers. For each tile of 64 positions, a block's warps divide the positions
// to compute the scores, and divide the head's dimensions to compute the outputs.

#include "gpu/mixers/listed_operands.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int block_threads = listed_warps * warp_size;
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

/// Up to 16 query heads of one token that share a KV head: the rows of a warp's tile.
struct head_group {
  int kv_head;
  int first_cell;  ///< token * heads + head, for the group's first head.
  int count;
};

STRATA_HOST_DEVICE int groups_per_kv_head(const attention_shape& shape) {
  return ceil_div(shape.heads / shape.kv_heads, warp_tile::height);
}

STRATA_DEVICE head_group group_at(const attention_shape& shape, int row, int index) {
  const int sharing = shape.heads / shape.kv_heads, groups = groups_per_kv_head(shape);
  const int kv_head = index / groups, first = index % groups * warp_tile::height;
  return {kv_head, row * shape.heads + kv_head * sharing + first, min(sharing - first, +warp_tile::height)};
}

/// Multiplies the queries by the warp's keys, and writes that part of the tile's scores to shared memory.
template <class Keys>
STRATA_DEVICE void share_scores(const Keys& keys, const typename Keys::queries& queries,
                                float4 (*scores)[warp_size]) {
  float own[2][4] = {};
  keys.score(queries, own);
#pragma unroll
  for (int part = 0; part < 2; ++part)
    scores[2 * warp_of_thread() + part][lane_index()] = {own[part][0], own[part][1], own[part][2],
                                                         own[part][3]};
}

/// Reads a tile's scores from shared memory, and masks all but the first `count` positions.
STRATA_DEVICE void gather_scores(float (&to)[listed_tile / 8][4], const float4 (*scores)[warp_size],
                                 int count) {
#pragma unroll
  for (int part = 0; part < listed_tile / 8; ++part) {
    const float4 four = scores[part][lane_index()];
    to[part][0] = four.x, to[part][1] = four.y, to[part][2] = four.z, to[part][3] = four.w;
  }
  const int left = count - warp_tile::own_column(0);
#pragma unroll
  for (int c = 0; c < listed_tile / warp_tile::row_lanes; ++c) {
#pragma unroll
    for (int r = 0; r < warp_tile::lane_rows; ++r)
      if (warp_tile::column_offset(c) >= left) warp_tile::at(to, r, c) = -INFINITY;
  }
}

/// Writes a prefill token's final outputs, or a decode token's partial outputs for one split-K range.
template <bool General, class Values>
STRATA_DEVICE void write_group(const attention_op& op, const attention_scratch& scratch,
                               const head_group& group, const online_softmax& softmax, const Values& values) {
  using outputs = output_run<Values::adjacent>;
  const int size = op.shape.head_size;
#pragma unroll
  for (int r = 0; r < warp_tile::lane_rows; ++r) {
    const softmax_sums result = softmax.result(r);
    const int head = warp_tile::own_row(r), cell = group.first_cell + head;
#pragma unroll
    for (int n = 0; n < Values::count; n += Values::adjacent) {
      const int first = Values::dimension(n);
      if (head >= group.count || first >= size) continue;
      typename outputs::floats run;
#pragma unroll
      for (int i = 0; i < Values::adjacent; ++i) run.at[i] = values.output(r, n + i);
      if (scratch.ranges == 0) {
        outputs(op, cell, first).write(op, cell, first, run, denominator_of<General>(op, cell, result));
        continue;
      }
      const int range = cell * scratch.ranges + blockIdx.z;
      store_as(row_at(scratch.range_values, range, size) + first, run);
      if (first == 0) scratch.range_sums[range] = result;
    }
  }
}

/// The index of the next tile's table of addresses, and of its scores.
STRATA_DEVICE int following(int side) { return listed_tables == 2 ? side ^ 1 : (side + 1) % listed_tables; }

/// Thread block (x, y, z) takes token x, head group y and split-K range z. It loads the next tile while it
/// computes, unless the heads are so wide that keys and values must take turns in the registers.
template <int Size, kv_format Format, bool General>
__global__ void __launch_bounds__(block_threads)
    attention_listed(window rows, attention_op op, attention_scratch scratch) {
  using key_type = listed_keys<Size, Format>;
  constexpr bool wide = !loads_ahead<Size>;
  STRATA_SHARED(queries, typename key_type::queries);
  STRATA_SHARED(scores, float4[listed_tables][listed_tile / 8][warp_size]);
  STRATA_SHARED(places, kv_row[listed_tables][listed_tile]);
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
  queries.stage(row_at(scratch.queries, group.first_cell, size), group.count, size);
  places[threadIdx.x / listed_tile][threadIdx.x % listed_tile] = place(begin + threadIdx.x);
  sync_block();
  key_type keys;
  listed_values<Size, Format> values;
  if constexpr (!wide) {
    keys.load(places[0], size);
    values.load(places[0], size, pages.plane_bytes());
  }
  await_copies<0>();
  sync_block();

  online_softmax softmax(op.shape.scale);
  for (int first = begin, side = 0; first < end; first += listed_tile, side = following(side)) {
    const bool more = !wide && first + listed_tile < end;
    const bool overlaps = threadIdx.x < listed_tile && first + 2 * listed_tile < end;
    const kv_row ahead = overlaps ? place(first + 2 * listed_tile + threadIdx.x) : kv_row{};
    if constexpr (wide) {
      keys = {};
      keys.load(places[side], size);
    }
    share_scores(keys, queries, scores[side]);
    if constexpr (wide) values.load(places[side], size, pages.plane_bytes());
    sync_block();
    if (more) keys.load(places[following(side)], size);
    if (overlaps) places[following(following(side))][threadIdx.x] = ahead;

    float tile_scores[listed_tile / 8][4];
    warp_tile::weight_operand weights[listed_tile / 16];
    gather_scores(tile_scores, scores[side], end - first);
    softmax.take(tile_scores, weights, values.sums());
    values.accumulate(weights);
    if (more) values.load(places[following(side)], size, pages.plane_bytes());
  }
  write_group<General>(op, scratch, group, softmax, values);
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
