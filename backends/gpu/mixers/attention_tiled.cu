// FlashAttention-style prefill: each token attends over all earlier positions, with the blocks that it did
// not select masked out. A thread block takes 128 query heads, from consecutive tokens, that share one KV
// head, and streams tiles of keys and values through shared memory. Tiles start at multiples of their size,
// so the order of the sums does not depend on where the window starts.
//
// Heads wider than `warp_dimensions` are shared by two warps, each with half of the dimensions, so a block
// takes only 64 of them. The two warps add up their partial scores through shared memory.

#include "gpu/mixers/attention.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int block_warps = 8;
constexpr int block_threads = block_warps * warp_size;

template <int Size>
constexpr int head_warps = Size > warp_dimensions ? 2 : 1;
template <int Size>
constexpr int block_heads = block_warps / head_warps<Size> * mma_rows;

/// Key tiles and value tiles alternate in a shared-memory ring: one is in use while the next two are loading.
constexpr int ring_tiles = 3;

template <int Size>
struct alignas(16) kv_tile {
#ifdef STRATA_OLD_CARDS  // Pascal allows a thread block only 48 KiB of shared memory.
  static constexpr int positions = Size > 128 ? 16 : 32;
#else
  static constexpr int positions = Size > 256 ? 16 : Size > 128 ? 32 : 64;
#endif

  /// The padding avoids bank conflicts between the rows of a fragment.
  float16 rows[positions][Size + 8];
};

/// Every warp's partial scores for one tile. For heads that two warps share, they follow the ring.
template <int Size>
struct partial_scores {
  float4 of_warp[block_warps][kv_tile<Size>::positions / 8][warp_size];
};

template <int Size>
constexpr std::size_t shared_bytes =
    ring_tiles * sizeof(kv_tile<Size>) + (head_warps<Size> - 1) * sizeof(partial_scores<Size>);

/// The pipeline that loads KV tiles into shared memory as fp16. Step 2t loads the keys of tile t, and step 2t
/// + 1 its values. Positions past the last, and dimensions past the head size, are clamped to valid ones.
template <int Size, kv_format Format, bool General>
class tile_ring {
 public:
  using tile = kv_tile<Size>;

  STRATA_DEVICE tile_ring(const attention_op& op, const segment& owner, int kv_head, int begin,
                          int last_position)
      : pages_(op, owner), kv_head_(kv_head), begin_(begin), last_(last_position), size_(op.shape.head_size) {
    page_ = pages_.key(begin & -page_positions, kv_head_).data;
    start(0, 0);
    finish(0);
    start(1, 1);
  }

  /// Returns the next tile. All threads of the block must call it, and must be done with the previous tile.
  STRATA_DEVICE const tile& next() {
    const int current = slot_;
    slot_ = following(slot_);
    finish(slot_);
    await_copies<1>();
    sync_block();
    start(step_++ + 2, following(slot_));
    return dynamic_shared<tile>()[current];
  }

 private:
  static constexpr int row_threads = Size / 8;
  static constexpr int pass_rows = block_threads / row_threads;
  static constexpr int passes = tile::positions / pass_rows;

  STRATA_DEVICE static int following(int slot) { return slot == ring_tiles - 1 ? 0 : slot + 1; }
  STRATA_DEVICE static int own_row(int pass) { return pass * pass_rows + threadIdx.x / row_threads; }
  STRATA_DEVICE static int own_dimension() { return threadIdx.x % row_threads * 8; }
  STRATA_DEVICE static float16* own_place(int slot, int pass) {
    return &dynamic_shared<tile>()[slot].rows[own_row(pass)][own_dimension()];
  }

  STRATA_DEVICE void start(int step, int slot) {
    const int first = begin_ + step / 2 * tile::positions;
    if (first <= last_) {
      std::byte* plane = page_ + step % 2 * pages_.plane_bytes();
      const int dimension = min(own_dimension(), size_ - 8);
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        const kv_row row =
            row_in(plane, min(first + own_row(pass), last_) & (page_positions - 1), size_, Format);
        if constexpr (Format == kv_format::fp16) {
          copy_async16(own_place(slot, pass), row.data + 2 * dimension);
        } else {
          arriving_[pass].load(row, dimension);
        }
      }
      const int next = first + tile::positions;
      if (step % 2 && next % page_positions == 0 && next <= last_) page_ = pages_.key(next, kv_head_).data;
    }
    commit_copies();
  }

  /// Dequantises int8 codes, which were loaded into registers one step earlier, into the ring.
  STRATA_DEVICE void finish(int slot) const {
    if constexpr (Format == kv_format::int8) {
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) store_as(own_place(slot, pass), arriving_[pass].halves());
    }
  }

  basic_kv_pages<General> pages_;
  std::byte* page_;  ///< The key plane of the page that the next step reads.
  int kv_head_, begin_, last_, size_, step_ = 0, slot_ = 0;
  stored_run<Format, 8> arriving_[passes];
};

/// One of the two query heads (MMA rows) of which a lane holds a part.
struct lane_head {
  int cell;  ///< token * heads + head.
  int position;
  int choosing;  ///< Positions before this one are masked unless their block is flagged in `chosen`.
  const std::uint8_t* chosen;
};

STRATA_DEVICE lane_head head_at(const attention_op& op, const attention_scratch& scratch,
                                const segment& owner, int kv_head, int index) {
  const indexer_shape& indexer = op.shape.indexer;
  const int sharing = op.shape.heads / op.shape.kv_heads, row = index / sharing;
  lane_head head{row * op.shape.heads + kv_head * sharing + index % sharing, owner.position + row, 0,
                 nullptr};
  if (head.position >= first_sparse(indexer)) {
    head.choosing = (head.position + 1) & -indexer.block;
    head.chosen = reinterpret_cast<const std::uint8_t*>(row_at(scratch.choices, row, indexer.budget));
  }
  return head;
}

/// One warp's 16 query heads: their query fragments, online softmax and output accumulators.
template <int Size>
class warp_heads {
 public:
  using tile = kv_tile<Size>;
  static constexpr int parts = tile::positions / 8;
  static constexpr int dimensions = Size / head_warps<Size>;

  STRATA_DEVICE static int first_dimension() { return warp_of_thread() % head_warps<Size> * dimensions; }

  STRATA_DEVICE warp_heads(const attention_op& op, const float16* queries, const lane_head (&heads)[2])
      : softmax_(op.shape.scale) {
    const int size = op.shape.head_size;
#pragma unroll
    for (int i = 0; i < dimensions / 4; ++i) {
      const float16* query =
          row_at(queries, heads[i % 2].cell, size) + first_dimension() + lane_index() % 4 * 2;
      queries_[i / 4][i % 4] =
          first_dimension() + i / 2 * 8 < size ? load_as<std::uint32_t>(query + i / 2 * 8) : 0;
    }
  }

  STRATA_DEVICE void score(const tile& keys, float (&scores)[parts][4]) const {
    score_tile(queries_, keys.rows, scores, first_dimension());
  }

  STRATA_DEVICE void weigh(const float (&scores)[parts][4]) { softmax_.take(scores, weights_, sums_); }

  STRATA_DEVICE void accumulate(const tile& values) {
    accumulate_tile(weights_, values.rows, sums_, first_dimension());
  }

  template <bool General>
  STRATA_DEVICE void write(const attention_op& op, int half, int cell, bool exists) const {
    const float total = denominator_of<General>(op, cell, softmax_.result(half));
    const int size = exists ? op.shape.head_size - first_dimension() : 0;
    const int first = first_dimension() + lane_index() % 4 * 2;
    output_run<2> runs[dimensions / 8];
#pragma unroll
    for (int j = 0; j < dimensions / 8; ++j)
      if (8 * j < size) runs[j] = {op, cell, first + 8 * j};
#pragma unroll
    for (int j = 0; j < dimensions / 8; ++j)
      if (8 * j < size)
        runs[j].write(op, cell, first + 8 * j, {sums_[j][2 * half], sums_[j][2 * half + 1]}, total);
  }

 private:
  online_softmax softmax_;
  std::uint32_t queries_[dimensions / 16][4];
  std::uint32_t weights_[parts / 2][4];
  float sums_[dimensions / 8][4] = {};
};

/// For each pair of adjacent positions that the lane scores in a tile, loads whether its block is selected.
template <int Parts>
STRATA_DEVICE void load_choices(std::uint32_t (&chosen)[Parts], const lane_head& head, int first, int shift) {
#pragma unroll
  for (int part = 0; part < Parts; ++part) {
    const int position = first + 8 * part + lane_index() % 4 * 2;
    chosen[part] = position < head.choosing ? head.chosen[position >> shift] : 1;
  }
}

/// Keeps the scores of the chosen positions from `first` to `last`, counted from the tile's start.
template <bool General, int Parts>
STRATA_DEVICE void mask(float (&scores)[Parts][4], int half, const std::uint32_t (&chosen)[Parts], int first,
                        int last) {
#pragma unroll
  for (int i = 0; i < 2 * Parts; ++i) {
    if (!chosen[i / 2] || i / 2 * 8 + i % 2 > last - lane_index() % 4 * 2 ||
        (General && i / 2 * 8 + i % 2 < first - lane_index() % 4 * 2))
      scores[i / 2][2 * half + i % 2] = -INFINITY;
  }
}

/// Adds the scores of the warp that has the other half of the dimensions, around the barrier with which the
/// ring hands out the tile's values. Returns those values.
template <int Size, int Parts, class Ring>
STRATA_DEVICE const kv_tile<Size>& join_scores(float (&scores)[Parts][4], Ring& ring) {
  auto& partial =
      reinterpret_cast<partial_scores<Size>*>(dynamic_shared<kv_tile<Size>>() + ring_tiles)->of_warp;
#pragma unroll
  for (int part = 0; part < Parts; ++part)
    partial[warp_of_thread()][part][lane_index()] = {scores[part][0], scores[part][1], scores[part][2],
                                                     scores[part][3]};
  const kv_tile<Size>& values = ring.next();
#pragma unroll
  for (int part = 0; part < Parts; ++part) {
    const float4 other = partial[warp_of_thread() ^ 1][part][lane_index()];
    scores[part][0] += other.x, scores[part][1] += other.y, scores[part][2] += other.z,
        scores[part][3] += other.w;
  }
  return values;
}

template <int Size, kv_format Format, bool General>
__global__ void __launch_bounds__(block_threads, Size > 64 ? 1 : 2)
    attention_tiled(window rows, attention_op op, attention_scratch scratch) {
  constexpr int parts = warp_heads<Size>::parts;
  release_dependents();
  await_inputs();
  const attention_shape& shape = op.shape;
  const segment owner = rows.segments[0];
  const int sharing = shape.heads / shape.kv_heads;
  const int count =
      max(min(rows.rows, first_listed(shape.indexer, pass::prefill) - owner.position), 0) * sharing;
  // Causal attention gives the last tokens the most work, so their thread blocks start first.
  const int kv_head = blockIdx.x % shape.kv_heads;
  const int first_head = (gridDim.x - 1 - blockIdx.x) / shape.kv_heads * block_heads<Size>;
  if (first_head >= count) return;

  const int last_position = owner.position + (min(first_head + block_heads<Size>, count) - 1) / sharing;
  const int begin =
      first_visible<General>(shape, owner.position + first_head / sharing) & -kv_tile<Size>::positions;
  tile_ring<Size, Format, General> ring(op, owner, kv_head, begin, last_position);
  const int upper = first_head + warp_of_thread() / head_warps<Size> * mma_rows + lane_index() / 4;
  const lane_head heads[2] = {head_at(op, scratch, owner, kv_head, min(upper, count - 1)),
                              head_at(op, scratch, owner, kv_head, min(upper + 8, count - 1))};
  warp_heads<Size> warp(op, scratch.queries, heads);

  for (int first = begin; first <= last_position; first += kv_tile<Size>::positions) {
    std::uint32_t chosen[2][parts];
    float scores[parts][4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half)
      load_choices(chosen[half], heads[half], first, block_shift(shape.indexer));
    warp.score(ring.next(), scores);
    const kv_tile<Size>* values = nullptr;
    if constexpr (head_warps<Size> > 1) values = &join_scores<Size>(scores, ring);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int position = heads[half].position;
      mask<General>(scores, half, chosen[half], first_visible<General>(shape, position) - first,
                    position - first);
    }
    warp.weigh(scores);
    if constexpr (head_warps<Size> == 1) values = &ring.next();
    warp.accumulate(*values);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half)
    warp.template write<General>(op, half, heads[half].cell, upper + 8 * half < count);
}

}  // namespace

void attend_tiled(const stream& on, const window& rows, const attention_op& op,
                  const attention_scratch& scratch) {
  const attention_shape& shape = op.shape;
  with_head_layout(op, [&](auto size, auto format, auto general) {
    const int blocks =
        ceil_div(rows.rows * (shape.heads / shape.kv_heads), block_heads<size()>) * shape.kv_heads;
    launch(on, entry_point<attention_tiled<size(), format(), general()>>, blocks, block_threads,
           shared_bytes<size()>, rows, op, scratch);
  });
}

bool can_attend_tiled(const stream& on, const attention_op& op) {
  return op.shape.head_size <= warp_dimensions || shared_bytes<max_head_size> <= on.max_shared_bytes;
}

}  // namespace strata::detail::gpu
