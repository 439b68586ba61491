// FlashAttention-style prefill: each token attends over all earlier positions, with the blocks that it did
// not select masked out. A thread block takes 128 query heads, from consecutive tokens, that share one KV
// head, and streams tiles of keys and values through shared memory. Tiles start at multiples of their size,
// so the order of the sums does not depend on where the window starts.
//
// A head that is too wide for one warp's registers is shared by two or four warps, each with a part of the
// dimensions, and a block takes that many times fewer heads. These warps add up their partial scores through
// shared memory.

#include "gpu/mixers/attention.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int block_warps = 8;
constexpr int block_threads = block_warps * warp_size;

using warp_tile::at;
using warp_tile::lane_rows;

#ifdef STRATA_MMA

constexpr int most_dimensions = warp_dimensions;

/// Key tiles and value tiles alternate in a shared-memory ring: one is in use while the next two are loading.
constexpr int ring_tiles = 3;

template <int Size>
constexpr int tile_positions = Size > 256   ? 16
                               : Size > 128 ? 32
                                            : 64;

#else

/// The queries take twice the registers, as floats or as RDNA 3's operands.
constexpr int most_dimensions = warp_dimensions / 2;

/// There are no asynchronous copies, so the next tile waits in registers while one is in use.
constexpr int ring_tiles = 2;

template <int Size>
#ifdef STRATA_OLD_CARDS  // Pascal allows a thread block only 48 KiB of shared memory.
constexpr int tile_positions = Size > 128 ? 16 : 32;
#else
constexpr int tile_positions = Size > 256 ? 16 : 32;
#endif

#endif

template <int Size>
constexpr int head_warps = Size > most_dimensions ? Size / most_dimensions : 1;
template <int Size>
constexpr int block_heads = block_warps / head_warps<Size> * warp_tile::height;

template <int Size>
struct alignas(16) kv_tile {
  static constexpr int positions = tile_positions<Size>;

  /// The padding avoids bank conflicts between the rows of a fragment.
  float16 rows[positions][Size + 8];

  STRATA_DEVICE warp_tile::shared_rows<Size + 8> source() const { return {rows}; }
};

/// Every warp's partial scores for one tile. For heads that warps share, they follow the ring.
template <int Size>
struct partial_scores {
  float4 of_warp[block_warps][kv_tile<Size>::positions / 8][warp_size];
};

template <int Size>
constexpr std::size_t shared_bytes =
    ring_tiles * sizeof(kv_tile<Size>) + (head_warps<Size> > 1 ? sizeof(partial_scores<Size>) : 0);

/// The pipeline that loads KV tiles into shared memory as fp16. Step 2t loads the keys of tile t, and step 2t
/// + 1 its values. positions past the last, and dimensions past the head size, are clamped to valid ones.
template <int Size, kv_format Format, bool General>
class tile_ring {
 public:
  using tile = kv_tile<Size>;

  STRATA_DEVICE tile_ring(const attention_op& op, const segment& owner, int kv_head, int begin,
                          int last_position)
      : pages_(op, owner), kv_head_(kv_head), begin_(begin), last_(last_position), size_(op.shape.head_size) {
    page_ = pages_.key(begin & -page_positions, kv_head_).data;
    start(0, 0);
    if constexpr (ahead == 2) {
      finish(0);
      start(1, 1);
    }
  }

  /// Returns the next tile. All threads of the block must call it, and must be done with the previous tile.
  STRATA_DEVICE const tile& next() {
    const int current = slot_;
    slot_ = following(slot_);
    finish(ahead == 2 ? slot_ : current);
    await_copies<1>();
    sync_block();
    start(step_++ + ahead, ahead == 2 ? following(slot_) : slot_);
    return dynamic_shared<tile>()[current];
  }

 private:
  static constexpr int ahead = ring_tiles - 1;
  static constexpr bool copies_directly = Format == kv_format::fp16 && ahead == 2;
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
        if constexpr (copies_directly) {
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

  /// Stores what was loaded into registers one step earlier into the ring, as fp16.
  STRATA_DEVICE void finish(int slot) const {
    if constexpr (!copies_directly) {
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) store_as(own_place(slot, pass), arriving_[pass].halves());
    }
  }

  basic_kv_pages<General> pages_;
  std::byte* page_;  ///< The key plane of the page that the next step reads.
  int kv_head_, begin_, last_, size_, step_ = 0, slot_ = 0;
  stored_run<Format, 8> arriving_[passes];
};

/// One of the query heads (rows of the warp's tile) of which a lane holds a part.
struct lane_head {
  int cell;  ///< token * heads + head.
  int position;
  int choosing;  ///< positions before this one are masked unless their block is flagged in `chosen`.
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

/// One warp's 16 query heads: their queries, online softmax and output accumulators.
template <int Size>
class warp_heads {
 public:
  using tile = kv_tile<Size>;
  static constexpr int parts = tile::positions / 8;
  static constexpr int dimensions = Size / head_warps<Size>;

  STRATA_DEVICE static int first_dimension() { return warp_of_thread() % head_warps<Size> * dimensions; }

  STRATA_DEVICE warp_heads(const attention_op& op, const float16* queries,
                           const lane_head (&heads)[lane_rows])
      : softmax_(op.shape.scale),
        queries_(
            [&](int r) { return row_at(queries, heads[r].cell, op.shape.head_size) + first_dimension(); },
            op.shape.head_size - first_dimension()) {}

  STRATA_DEVICE void score(const tile& keys, float (&scores)[parts][4]) const {
    queries_.multiply(keys.source(), first_dimension(), scores);
  }

  STRATA_DEVICE void weigh(const float (&scores)[parts][4]) { softmax_.take(scores, weights_, sums_.values); }

  STRATA_DEVICE void accumulate(const tile& values) {
    sums_.add(weights_, values.source(), first_dimension());
  }

  template <bool General>
  STRATA_DEVICE void write(const attention_op& op, int r, int cell, bool exists) const {
    constexpr int adjacent = sums_type::adjacent, count = dimensions / warp_tile::row_lanes / adjacent;
    const float total = denominator_of<General>(op, cell, softmax_.result(r));
    // A head has whole octets. Saying so lets the compiler see where all lanes agree.
    const int size = exists ? op.shape.head_size - first_dimension() - (sums_type::column(0) & -8) : 0;
    const int first = first_dimension() + sums_type::column(0);
    const auto offset = [](int j) { return sums_type::column(j * adjacent) - sums_type::column(0); };
    output_run<adjacent> runs[count];
#pragma unroll
    for (int j = 0; j < count; ++j)
      if (offset(j) < size) runs[j] = {op, cell, first + offset(j)};
#pragma unroll
    for (int j = 0; j < count; ++j) {
      if (offset(j) >= size) break;
      typename output_run<adjacent>::floats sums;
#pragma unroll
      for (int i = 0; i < adjacent; ++i) sums.at[i] = at(sums_.values, r, j * adjacent + i);
      runs[j].write(op, cell, first + offset(j), sums, total);
    }
  }

 private:
  using sums_type = warp_tile::weighted_sums<dimensions>;

  online_softmax softmax_;
  warp_tile::row_operand<dimensions> queries_;
  warp_tile::weight_operand weights_[parts / 2];
  sums_type sums_;
};

/// Masks the scores of the positions in a tile that a lane's heads must not attend to. In dense attention
/// most tiles have none, and skip this work.
template <int Size, bool General>
class tile_mask {
  static constexpr int positions = kv_tile<Size>::positions;
  static constexpr int columns = positions / warp_tile::row_lanes;
  /// Whether there are registers to load the selection into while the scores are computed.
  static constexpr bool loads_early = most_dimensions == warp_dimensions;
  /// Warps with the most dimensions have few scores to mask, and no register for the test.
  static constexpr bool may_skip = warp_heads<Size>::dimensions < warp_dimensions;

 public:
  /// The tile starts at position `first`.
  STRATA_DEVICE tile_mask(const attention_shape& shape, const lane_head (&heads)[lane_rows], int first)
      : first_(first) {
    bool hides = false;
#pragma unroll
    for (const lane_head& head : heads) {
      hides |= first < max(head.choosing, first_visible<General>(shape, head.position)) ||
               first + positions - 1 > head.position;
    }
    is_needed_ = !may_skip || ballot(hides) != 0;
    if (loads_early && is_needed_) load_choices(shape, heads);
  }

  STRATA_DEVICE void apply(const attention_shape& shape, const lane_head (&heads)[lane_rows],
                           float (&scores)[positions / 8][4]) {
    if (!is_needed_) return;
    if (!loads_early) load_choices(shape, heads);
    const int own = first_ + warp_tile::own_column(0);
#pragma unroll
    for (int r = 0; r < lane_rows; ++r) {
      const int first = first_visible<General>(shape, heads[r].position) - own,
                last = heads[r].position - own;
#pragma unroll
      for (int c = 0; c < columns; ++c) {
        const int offset = warp_tile::column_offset(c);
        if (!chosen_[r][c / 2] || offset > last || (General && offset < first)) at(scores, r, c) = -INFINITY;
      }
    }
  }

 private:
  STRATA_DEVICE void load_choices(const attention_shape& shape, const lane_head (&heads)[lane_rows]) {
#pragma unroll
    for (int r = 0; r < lane_rows; ++r) {
#pragma unroll
      for (int c = 0; c < columns; c += 2) {
        const int position = first_ + warp_tile::own_column(c);
        chosen_[r][c / 2] =
            position < heads[r].choosing ? heads[r].chosen[position >> block_shift(shape.indexer)] : 1;
      }
    }
  }

  int first_;
  bool is_needed_;
  std::uint32_t chosen_[lane_rows][columns / 2] = {};  ///< For each pair of adjacent positions.
};

/// Adds the scores of the warps that have the other dimensions, around the barrier with which the ring hands
/// out the tile's values. Returns those values.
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
  for (int apart = 1; apart < head_warps<Size>; ++apart) {
#pragma unroll
    for (int part = 0; part < Parts; ++part) {
      const float4 other = partial[warp_of_thread() ^ apart][part][lane_index()];
      scores[part][0] += other.x, scores[part][1] += other.y, scores[part][2] += other.z,
          scores[part][3] += other.w;
    }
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
  const int warp_first = first_head + warp_of_thread() / head_warps<Size> * warp_tile::height;
  lane_head heads[lane_rows];
#pragma unroll
  for (int r = 0; r < lane_rows; ++r)
    heads[r] = head_at(op, scratch, owner, kv_head, min(warp_first + warp_tile::own_row(r), count - 1));
  warp_heads<Size> warp(op, scratch.queries, heads);

  for (int first = begin; first <= last_position; first += kv_tile<Size>::positions) {
    tile_mask<Size, General> mask(shape, heads, first);
    float scores[parts][4] = {};
    warp.score(ring.next(), scores);
    const kv_tile<Size>* values = nullptr;
    if constexpr (head_warps<Size> > 1) values = &join_scores<Size>(scores, ring);
    mask.apply(shape, heads, scores);
    warp.weigh(scores);
    if constexpr (head_warps<Size> == 1) values = &ring.next();
    warp.accumulate(*values);
  }
#pragma unroll
  for (int r = 0; r < lane_rows; ++r)
    warp.template write<General>(op, r, heads[r].cell, warp_first + warp_tile::own_row(r) < count);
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

}  // namespace strata::detail::gpu
