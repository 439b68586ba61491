#pragma once

// The loader warps of the quantised GEMV kernel: they stream weights into shared memory, and add up the
// multiplier warps' partial sums. gemv_plan.hpp describes how the work is divided.

#include "gpu/decode/gemv_plan.hpp"
#include "gpu/residual_add.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::gpu::decode {

/// One thread block's part of a GEMV: a run of weight tiles and a batch of inputs.
struct gemv_share {
  const std::byte* weights;  ///< The start of the matrix.
  int first_tile, tiles;
  int first_input, inputs;  ///< The batch, as a range of tokens. For experts `first_input` is zero.
  uint2 selections;         ///< For experts, each input's output row, in 16 bits.

  /// The output row of the batch's `input`-th input. An index past the end is clamped to the last input.
  STRATA_DEVICE int output_row(const gemv& job, int input) const {
    const int index = first_input + min(input, inputs - 1);
    if (!job.experts.list) return index;
    return static_cast<int>(byte_perm(selections.x, selections.y, 0x10 + 0x22 * index) & 0xFFFF);
  }
};

/// The work of the job's `place`-th thread block. Adjacent blocks take the same tiles, for different input
/// batches or different experts.
template <int Batch>
STRATA_DEVICE gemv_share share_of(const planned_gemv& job, int place) {
  // This can run before `await_inputs`, when L1 may still hold an earlier layer's list, so bypass L1.
  const group_list* list = job.experts.list;
  const int batches = list
                          ? static_cast<int>(load_fresh(reinterpret_cast<const std::uint32_t*>(&list->count)))
                          : ceil_div(job.out_rows, Batch);
  if (batches == 0) return {};
  const int part = quick_quotient(place, batches), batch = place - part * batches;
  gemv_share share{job.weights.data, 0, 0, batch * Batch, min(Batch, job.out_rows - batch * Batch), {}};
  if (list) {
    const auto* from = reinterpret_cast<const uint4*>(list->groups + batch);
    const uint4 words[] = {load_fresh(from), load_fresh(from + 1)};
    const auto group = bits_as<selection_group>(words);
    share = {group.weights + job.experts.offset, 0, 0, 0, group.count, bits_as<uint2>(group.selections)};
  }
  const int parts = quick_quotient(job.blocks, batches), each = quick_quotient(job.tiles + parts - 1, parts);
  share.first_tile = part * each;
  share.tiles = max(min(each, job.tiles - share.first_tile), 0);
  return share;
}

STRATA_DEVICE const void* codebook_of(weight_format format) {
  switch (format) {
#define STRATA_CASE(name, id, count, bytes) \
  case weight_format::name:                 \
    return formats::name::codebook();
    STRATA_QUANTISED_FORMATS(STRATA_CASE)
#undef STRATA_CASE
    default:
      return nullptr;
  }
}

/// The bytes that a warp copies in one iteration of `start_copies`: three 16-byte copies per lane.
inline constexpr int stretch_bytes = 3 * 16 * warp_size;

/// Starts this lane's asynchronous copies for `count` stretches. `to` and `from` include the lane's offset.
/// In each stretch, copies that start `bytes` or more after the lane's first are skipped.
STRATA_DEVICE void start_copies(std::byte* to, int to_stride, const std::byte* from, int from_stride,
                                int count, int bytes) {
#pragma unroll 1
  for (; count > 0; --count, to += to_stride, from += from_stride) {
#pragma unroll
    for (int at = 0; at < stretch_bytes; at += 16 * warp_size)
      if (at < bytes) copy_async16(to + at, from + at);
  }
}

/// A position in a thread block's sequence of pipeline stages: a tile, and a group within its rows.
struct stage_cursor {
  int rows;  ///< The weight rows that remain, counting from the current tile's first.
  int group = 0;

  /// Moves to the next stage, and returns true if that starts a new tile.
  STRATA_DEVICE bool advance(const planned_gemv& job) {
    group += job.stage_groups;
    if (group < job.groups) return false;
    group = 0;
    rows -= tile_rows;
    return true;
  }
};

/// A loader warp's side of the pipeline: fills a ring buffer of stages in shared memory with asynchronous
/// copies. Copies are 16-byte aligned, so a row keeps the misalignment that it has in the matrix.
class stage_ring {
 public:
  STRATA_DEVICE stage_ring(const gemv_plan& plan, const planned_gemv& job, int loader,
                           const std::byte* first_row, int rows)
      : plan_(plan), job_(job), loader_(loader), tile_(first_row), next_{rows} {}

  STRATA_DEVICE bool has_room(int stages) const { return next_.rows > 0 && in_flight_ < stages; }
  STRATA_DEVICE bool all_asked_for() const { return next_.rows <= 0; }

  /// Copies a contiguous range to offset `to` of shared memory. The loader warps take alternate stretches.
  STRATA_DEVICE void copy_bytes(int to, const std::byte* from, int bytes) const {
    const int own = loader_ * stretch_bytes + 16 * lane_index(), stride = plan_.loaders * stretch_bytes;
    const int turns = quick_quotient(bytes, stride), rest = turns * stride + own;
    start_copies(shared_ + (to + own), stride, from + own, stride, turns, stretch_bytes);
    start_copies(shared_ + (to + rest), 0, from + rest, 0, 1, bytes - rest);
  }

  STRATA_DEVICE void fetch() {
    const int place = plan_.stages_at(job_) + slot_ * job_.stage_bytes, rows = min(next_.rows, tile_rows);
    if (job_.pitch == job_.row_bytes && job_.stage_groups == job_.groups) {
      copy_bytes(place, tile_, rows * job_.row_bytes);
    } else {
      copy_rows(place, rows);
    }
    commit_copies();
    ++in_flight_;
    slot_ = slot_ + 1 == job_.stages ? 0 : slot_ + 1;
    if (next_.advance(job_)) tile_ += tile_rows * job_.row_bytes;
  }

  /// Waits for this thread's copies into the oldest stage in flight.
  STRATA_DEVICE void await_oldest() {
    static_assert(most_stages == 4);
    --in_flight_;
    await_copies<3>();
    if (in_flight_ <= 2) await_copies<2>();
    if (in_flight_ <= 1) await_copies<1>();
    if (in_flight_ <= 0) await_copies<0>();
  }

 private:
  /// Copies a stage row by row. The pitch leaves room for the extra bytes that aligned copies bring at either
  /// end of a row. If a loader's rows all have the same alignment, one loop copies them together.
  STRATA_DEVICE void copy_rows(int place, int rows) const {
    const int start = next_.group * job_.group_bytes;
    const int bytes = min(job_.stage_groups * job_.group_bytes, job_.row_bytes - start);
    const int apart = plan_.loaders * job_.row_bytes % 16 == 0 ? plan_.loaders : tile_rows;
    const int to_stride = kept(apart * job_.pitch), from_stride = kept(apart * job_.row_bytes);
#pragma unroll 1
    for (int row = loader_; row < min(rows, apart); row += plan_.loaders) {
      const int to = place + row * job_.pitch + (start & 15),
                count = quick_quotient(rows - row - 1, apart) + 1;
#pragma unroll 1
      for (int at = 16 * lane_index() - (to & 15); at < bytes; at += stretch_bytes)
        start_copies(shared_ + (to + at), to_stride, tile_ + (row * job_.row_bytes + start + at), from_stride,
                     count, bytes - at);
    }
  }

  const gemv_plan& plan_;
  const planned_gemv& job_;
  int loader_;
  std::byte* shared_ = kept(dynamic_shared<std::byte>());
  const std::byte* tile_;
  stage_cursor next_;
  int slot_ = 0, in_flight_ = 0;
};

/// The GEMV's epilogue: adds the multiplier warps' per-group sums in ascending order, as quant/arithmetic.hpp
/// requires, and writes the outputs. A lane handles four rows of a tile for one input.
template <int Batch>
class group_adder {
 public:
  STRATA_DEVICE group_adder(const planned_gemv& job, const gemv_share& share, int rows)
      : job_(job),
        at_{rows - lane_index() % 4 * 4},
        out_row_(lane_index() / 4 < share.inputs ? share.output_row(job, lane_index() / 4) : -1),
        column_(share.first_tile * tile_rows + lane_index() % 4 * 4) {}

  STRATA_DEVICE void add_stage(int set_at) {
    const int groups = min(job_.stage_groups, job_.groups - at_.group), rows = at_.rows;
    if (out_row_ < 0 || rows <= 0) return;
    const bool ends_tile = at_.advance(job_);
    if (ends_tile && job_.residual_add.streams > 0) {
      const residual_columns residual(job_.residual_add, out_row_, job_.weights.rows, column_);
      add(set_at, groups);
      residual.add_pending(sum_);
    } else {
      add(set_at, groups);
    }
    if (!ends_tile) return;
    float* out = job_.out + (static_cast<std::size_t>(out_row_) * job_.weights.rows + column_);
    const float sums[] = {sum_.x, sum_.y, sum_.z, sum_.w};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (i < rows) out[i] = sums[i];
    column_ += tile_rows;
    sum_ = {};
  }

 private:
  STRATA_DEVICE void add(int set_at, int groups) {
    const float4* parts = shared_at<float4>(set_at) + lane_index();
#pragma unroll
    for (int i = 0; i < most_multipliers; ++i) {
      if (i == 3 && groups <= 3) break;
      if (i >= groups) continue;
      const float4 part = parts[i * Batch * tile_rows / 4];
      sum_ = {sum_.x + part.x, sum_.y + part.y, sum_.z + part.z, sum_.w + part.w};
    }
  }

  const planned_gemv& job_;
  stage_cursor at_;
  int out_row_, column_;
  float4 sum_{};
};

/// Prefetches into L2 this block's share of the weights that the next launch reads, so that the memory bus
/// stays busy between the two launches. One warp calls it.
STRATA_DEVICE void prefetch_next(const planned_gemv& job, const gemv_share& share) {
  const std::byte* from = share.weights + (job.experts.next_offset - job.experts.offset);
  const int end = (share.first_tile + share.tiles) * job.next_tile_bytes;
#pragma unroll 1
  for (int at = share.first_tile * job.next_tile_bytes + lane_index() * line_bytes; at < end;
       at += warp_size * line_bytes)
    prefetch_l2(from + at);
}

template <int Batch>
STRATA_DEVICE void run_loader(const gemv_plan& plan, const planned_gemv& job, int place, int loader) {
  if (plan.list == list_state::changing && job.experts.list) await_inputs();
  release_dependents();
  const gemv_share share = share_of<Batch>(job, place);
  const int steps = share.tiles * quick_quotient(job.groups + job.stage_groups - 1, job.stage_groups);
  if (loader == 0 && lane_index() < Batch) {
    block_header& header = *shared_at<block_header>(0);
    if (lane_index() == 0) header.steps = steps;
    header.first_groups[lane_index()] =
        quick_quotient(share.output_row(job, lane_index()), job.experts.selections_per_input) * job.groups;
  }
  sync_block();
  if (steps == 0) return await_inputs();

  const int first_row = share.first_tile * tile_rows;
  const int rows = min(share.tiles * tile_rows, job.weights.rows - first_row);
  stage_ring ring(plan, job, loader, share.weights + static_cast<std::size_t>(first_row) * job.row_bytes,
                  rows);
  if (job.codebook_bytes > 0)
    ring.copy_bytes(plan.codebook_at(), static_cast<const std::byte*>(codebook_of(job.weights.format)),
                    job.codebook_bytes);
  group_adder<Batch> adder(job, share, rows);
  bool prefetches = loader == 0 && job.next_tile_bytes > 0;
#pragma unroll 1
  for (int turn = 0; turn < 2; ++turn) {
    // Start only `early_stages` before the wait: more copies would delay the launches that are still running.
    while (ring.has_room(turn == 0 ? min(plan.early_stages, job.stages) : job.stages)) ring.fetch();
    await_inputs();
  }

  ring.await_oldest();
  sync_block();
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    if (prefetches && ring.all_asked_for()) {
      prefetch_next(job, share);
      prefetches = false;
    }
    ring.await_oldest();
    sync_block();
    if (!ring.all_asked_for()) ring.fetch();
    if (loader == plan.loaders - 1) adder.add_stage(gemv_plan::sums_at + step % 2 * plan.set_bytes);
  }
}

}  // namespace strata::detail::gpu::decode
