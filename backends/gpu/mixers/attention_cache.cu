// A direct-mapped VRAM cache for KV blocks that are offloaded to RAM. One kernel decides which of a window's
// selected blocks are served from the cache, and rewrites their indices to point there. A second copies in
// those that were not cached yet. Any other offloaded block is read directly from RAM.

#include "gpu/mixers/attention.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int claim_threads = 1024;
constexpr int fill_blocks = 64, fill_warps = 8;

/// One sequence's block cache in one layer.
class block_cache {
 public:
  STRATA_DEVICE block_cache(const attention_op& op, const segment& owner)
      : offload_(op.shape.offload),
        page_blocks_(page_positions >> block_shift(op.shape.indexer)),
        first_(offload_.first * page_blocks_) {
    // An empty segment has no pages, and a token that still attends densely has no list of selected blocks.
    if (owner.rows == 0 || owner.position < first_sparse(op.shape.indexer)) return;
    end_ = (owner.position - rewritable_positions) >> block_shift(op.shape.indexer);
    tags_ = reinterpret_cast<cache_tag*>(owner.pages[offload_.end] + op.page_offset);
  }

  STRATA_DEVICE bool is_idle() const { return end_ <= first_; }
  /// Whether the block may be cached: it must be offloaded, and too old for a rollback to rewrite it.
  STRATA_DEVICE bool takes(int block) const { return block >= first_ && block < end_; }
  STRATA_DEVICE cache_tag& tag(int block) const { return tags_[slot(block)]; }
  /// The block index at which the page table reaches this block's cache slot.
  STRATA_DEVICE int cached_block_index(int block) const {
    return offload_.cache_first * page_blocks_ + slot(block);
  }

 private:
  STRATA_DEVICE int slot(int block) const { return (block - first_) % (offload_.cache_pages * page_blocks_); }

  const kv_offload_shape& offload_;
  int page_blocks_, first_, end_ = 0;
  cache_tag* tags_ = nullptr;
};

/// Assigns cache slots, with one thread block for each segment. If several selected blocks map to one slot,
/// the block that is already there wins, or else an arbitrary one.
__global__ void __launch_bounds__(claim_threads)
    attention_claim(window rows, attention_op op, attention_scratch scratch) {
  constexpr int occupant = -1;
  STRATA_SHARED(newcomers, int);
  release_dependents();
  if (threadIdx.x == 0) newcomers = 0;
  await_inputs();
  const segment owner = rows.segments[blockIdx.x];
  const block_cache cache(op, owner);
  if (cache.is_idle()) return;

  const int budget = op.shape.indexer.budget;
  std::int32_t* const choices = row_at(scratch.choices, owner.first_row, budget);
  std::int32_t* const fills = row_at(scratch.fills, owner.first_row, budget);
  const auto each_choice = [&](auto visit) {
    for (int i = static_cast<int>(threadIdx.x); i < owner.rows * budget; i += claim_threads)
      if (const int block = choices[i]; cache.takes(block)) visit(i, block, cache.tag(block));
    sync_block();
  };
  each_choice([&](int i, int, cache_tag& tag) { tag.claimant = i; });
  each_choice([&](int, int block, cache_tag& tag) {
    if (tag.block == block) tag.claimant = occupant;
  });
  each_choice([&](int i, int block, cache_tag& tag) {
    if (tag.claimant == i) fills[atomic_add(&newcomers, 1)] = tag.block = block;
  });
  each_choice([&](int i, int block, cache_tag& tag) {
    if (tag.block == block) choices[i] = cache.cached_block_index(block);
  });
  if (threadIdx.x == 0) scratch.fill_counts[owner.first_row] = newcomers;
}

/// Copies `bytes` with one warp. Each lane keeps several loads in flight, since each is a PCIe round trip.
template <class Unit>
STRATA_DEVICE void copy_units(void* to, const void* from, int bytes) {
  constexpr int in_flight = 4;
  const int count = bytes / static_cast<int>(sizeof(Unit));
  for (int first = lane_index(); first < count; first += in_flight * warp_size) {
    Unit units[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i)
      units[i] = static_cast<const Unit*>(from)[min(first + i * warp_size, count - 1)];
#pragma unroll
    for (int i = 0; i < in_flight; ++i)
      if (first + i * warp_size < count) static_cast<Unit*>(to)[first + i * warp_size] = units[i];
  }
}

/// Copies the newly cached blocks from RAM. A warp takes one block's keys, or its values, in one KV head.
__global__ void __launch_bounds__(fill_warps* warp_size)
    attention_fill(window rows, attention_op op, attention_scratch scratch) {
  release_dependents();
  await_inputs();
  const segment owner = rows.segments[blockIdx.y];
  const block_cache cache(op, owner);
  if (cache.is_idle()) return;

  const attention_shape& shape = op.shape;
  const kv_pages pages(op, owner);
  const std::int32_t* const fills = row_at(scratch.fills, owner.first_row, shape.indexer.budget);
  const int planes = shape.planes(), values = shape.indexer.block * shape.head_size;
  for (int task = static_cast<int>(blockIdx.x) * fill_warps + warp_of_thread();
       task < scratch.fill_counts[owner.first_row] * planes; task += fill_blocks * fill_warps) {
    const int block = fills[task / planes], plane = task % planes;
    const auto start_of = [&](int number) {
      const int position = number << block_shift(shape.indexer);
      return plane % 2 == 0 ? pages.key(position, plane / 2) : pages.value(position, plane / 2);
    };
    const kv_row from = start_of(block), to = start_of(cache.cached_block_index(block));
    copy_units<uint4>(to.data, from.data, shape.kv == kv_format::fp16 ? 2 * values : values);
    if (shape.kv == kv_format::int8) copy_units<std::uint32_t>(to.scales(), from.scales(), values / 16);
  }
}

}  // namespace

void cache_blocks(const stream& on, const window& rows, const attention_op& op,
                  const attention_scratch& scratch) {
  launch(on, entry_point<attention_claim>, rows.segment_count, claim_threads, 0, rows, op, scratch);
  launch(on, entry_point<attention_fill>, dim3(fill_blocks, rows.segment_count), fill_warps * warp_size, 0,
         rows, op, scratch);
}

}  // namespace strata::detail::gpu
