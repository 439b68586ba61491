// The vision tower's attention, as in FlashAttention. A thread block takes 128 patches of one head, and
// streams tiles of that head's keys and values through shared memory. Heads are padded with zeros to a
// size that the warp's tiles take.

#include "gpu/mixers/attention.hpp"
#include "gpu/vision/tower.hpp"

namespace strata::detail::gpu::vision {
namespace {

constexpr int block_warps = 8;
constexpr int block_threads = block_warps * warp_size;
constexpr int block_queries = block_warps * warp_tile::height;

#ifdef STRATA_MMA
constexpr int padded_size = max_tower_head_size;
constexpr int tile_patches = 64;
[[maybe_unused]] constexpr int resident_blocks = 2;
#else
constexpr int padded_size = round_up(max_tower_head_size, 32);
constexpr int tile_patches = 32;
[[maybe_unused]] constexpr int resident_blocks = 1;
#endif
constexpr int parts = tile_patches / 8;

/// Shared memory holds two of these: one is in use while the next is loading. The rows' padding avoids bank
/// conflicts between the rows of a fragment.
struct alignas(16) kv_tile {
  float16 keys[tile_patches][padded_size + 8];
  float16 values[tile_patches][padded_size + 8];
};

struct attention_job {
  int patches, width, size;
  float scale;
  const float16* qkv;
  bfloat16* out;

  /// A patch's query in the thread block's head. Its key lies `width` values later, and its value as far
  /// again.
  STRATA_DEVICE const float16* query(int patch) const {
    return row_at(qkv, min(patch, patches - 1), 3 * width) + blockIdx.y * size;
  }
};

/// Starts to load the keys and values of the patches from `first` on. The last patch stands in for any
/// beyond.
STRATA_DEVICE void fetch(const attention_job& job, int first, kv_tile& to) {
  constexpr int row_chunks = padded_size / 8;
  for (int chunk = threadIdx.x; chunk < tile_patches * row_chunks; chunk += block_threads) {
    const int row = chunk / row_chunks, dimension = chunk % row_chunks * 8;
    const float16* key = job.query(first + row) + job.width + min(dimension, job.size - 8);
    copy_async16(&to.keys[row][dimension], key, dimension < job.size);
    copy_async16(&to.values[row][dimension], key + job.width, dimension < job.size);
  }
  commit_copies();
}

__global__ void __launch_bounds__(block_threads, resident_blocks)
    tower_attention(const __grid_constant__ attention_job job) {
  release_dependents();
  await_inputs();
  auto* tiles = dynamic_shared<kv_tile>();
  fetch(job, 0, tiles[0]);

  using warp_tile::at, warp_tile::lane_rows, warp_tile::row_lanes;
  using source = warp_tile::shared_rows<padded_size + 8>;
  const int warp_first = blockIdx.x * block_queries + warp_of_thread() * warp_tile::height;
  const warp_tile::row_operand<padded_size> queries(
      [&](int r) { return job.query(warp_first + warp_tile::own_row(r)); }, job.size);

  online_softmax softmax(job.scale);
  warp_tile::weighted_sums<padded_size> sums;
  for (int first = 0, slot = 0; first < job.patches; first += tile_patches, slot ^= 1) {
    await_copies<0>();
    sync_block();
    if (first + tile_patches < job.patches) fetch(job, first + tile_patches, tiles[slot ^ 1]);
    float scores[parts][4] = {};
    queries.multiply(source{tiles[slot].keys}, 0, scores);
    if (first + tile_patches > job.patches) {
#pragma unroll
      for (int i = 0; i < 4 * parts; ++i) {
        if (first + warp_tile::own_column(i / lane_rows) >= job.patches)
          at(scores, i % lane_rows, i / lane_rows) = -INFINITY;
      }
    }
    warp_tile::weight_operand weights[parts / 2];
    softmax.take(scores, weights, sums.values);
    sums.add(weights, source{tiles[slot].values}, 0);
  }

#pragma unroll
  for (int r = 0; r < lane_rows; ++r) {
    const float share = fast_reciprocal(softmax.result(r).total);
    const int patch = warp_first + warp_tile::own_row(r);
#pragma unroll
    for (int n = 0; n < padded_size / row_lanes; n += 2) {
      const int dimension = decltype(sums)::column(n);
      if (patch < job.patches && dimension < job.size)
        store_as(row_at(job.out, patch, job.width) + blockIdx.y * job.size + dimension,
                 pack_bf16x2(at(sums.values, r, n) * share, at(sums.values, r, n + 1) * share));
    }
  }
}

}  // namespace

void attend(const stream& on, const tower_shape& shape, int patches, const float16* qkv, bfloat16* out) {
  const int size = shape.head_size();
  launch(on, entry_point<tower_attention>, dim3(ceil_div(patches, block_queries), shape.heads), block_threads,
         2 * sizeof(kv_tile),
         attention_job{patches, shape.width, size, 1 / std::sqrt(static_cast<float>(size)), qkv, out});
}

}  // namespace strata::detail::gpu::vision
