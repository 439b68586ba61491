#pragma once

// The two ends of the quantised GEMV's pipeline: copying weights into shared memory, and adding up the warps'
// sums. gemv_plan.hpp describes how the work is divided.

#include "gpu/decode/gemv_plan.hpp"
#include "gpu/residual_add.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::gpu::decode {

template <class Trait>
inline constexpr int group_bytes = static_cast<int>(bytes_of(format_of<Trait>, group_weights));

template <class Trait>
inline constexpr bool is_aligned = sizeof(typename Trait::block) % 16 == 0;

/// Consecutive rows of one matrix, which a thread block multiplies by one batch of inputs.
struct gemv_run {
  const std::byte* matrix;
  int first_row, rows;
  int first_input, inputs;  ///< The batch, as a range of tokens. For experts `first_input` is zero.
  uint2 selections;         ///< For experts, each input's output row, in 16 bits.

  STRATA_DEVICE const std::byte* weights(const planned_gemv& job) const {
    return matrix + static_cast<std::size_t>(first_row) * job.row_bytes;
  }

  /// The output row of the batch's `input`-th input. An index past the end is clamped to the last input.
  STRATA_DEVICE int output_row(const gemv& job, int input) const {
    const int index = first_input + min(input, inputs - 1);
    if (!job.experts.list) return index;
    return static_cast<int>(byte_perm(selections.x, selections.y, 0x10 + 0x22 * index) & 0xFFFF);
  }
};

/// The first group of the stage after the one that starts at `group`. It is 0 if that stage starts a tile.
STRATA_DEVICE int next_stage(const planned_gemv& job, int group) {
  return group + job.stage_groups < job.groups ? group + job.stage_groups : 0;
}

/// Copies are 16-byte aligned, so a row keeps in shared memory the misalignment that it has in the matrix.
template <class Trait>
STRATA_DEVICE int misalignment(const planned_gemv& job, int row, int group) {
  return is_aligned<Trait> ? 0 : (row * job.row_bytes + group * group_bytes<Trait>)&15;
}

/// One thread's part in copying a run's stages. A sixteenth of the block's threads share each row. The next
/// stage waits in registers, which are more plentiful than shared memory and need no asynchronous copies.
/// There must be no barrier between `load_next` and the work that it should overlap, or NVIDIA's compiler
/// waits for the loads first.
template <class Trait>
class stage_copier {
 public:
  /// Starts to load the first stage.
  STRATA_DEVICE stage_copier(const planned_gemv& job, const gemv_run& run, int thread) {
    const int sharers = static_cast<int>(blockDim.x) / tile_rows;
    row_ = quick_quotient(thread, sharers);
    const int own = 16 * (thread - row_ * sharers);
    to_ = kept(row_ * job.pitch + own);
    from_ = run.weights(job) + (aligned_start(job, 0) + own);
    step_ = tile_rows * job.row_bytes;
    rows_ = run.rows - row_;
    measure(job);
    load();
  }

  /// Where a row has several stages, this must come before each `load_next`.
  STRATA_DEVICE void aim_at_next(const planned_gemv& job) {
    const int before = aligned_start(job, group_);
    group_ = next_stage(job, group_);
    step_rows_ = group_ == 0 ? tile_rows : 0;
    step_ = step_rows_ * job.row_bytes + aligned_start(job, group_) - before;
    measure(job);
  }

  /// Starts to load the next stage, if there is one.
  STRATA_DEVICE void load_next() {
    from_ += step_;
    rows_ -= step_rows_;
    load();
  }

  /// Stores the loaded stage at offset `place` of shared memory.
  STRATA_DEVICE void store(int place) const {
#pragma unroll
    for (int i = 0; i < chunks; ++i)
      if (i * stride() < bytes_) *shared_at<uint4>(to_ + (place + i * stride())) = held_[i];
  }

 private:
  /// A warp has two threads for each row, and copies about one group of it, plus any misalignment.
  static constexpr int chunks = ceil_div(group_bytes<Trait> + 16 - int{alignof(typename Trait::block)}, 32);

  STRATA_DEVICE static int stride() { return static_cast<int>(blockDim.x); }
  STRATA_DEVICE int aligned_start(const planned_gemv& job, int group) const {
    return row_ * job.row_bytes + group * group_bytes<Trait> - misalignment<Trait>(job, row_, group);
  }

  STRATA_DEVICE void measure(const planned_gemv& job) {
    const int bytes = min(job.stage_groups * group_bytes<Trait>, job.row_bytes - group_ * group_bytes<Trait>);
    bytes_ = bytes + misalignment<Trait>(job, row_, group_) - (to_ - row_ * job.pitch);
  }

  STRATA_DEVICE void load() {
    if (rows_ <= 0) bytes_ = 0;
#pragma unroll
    for (int i = 0; i < chunks; ++i) {
      if (i * stride() < bytes_)
        held_[i] = load_streamed(reinterpret_cast<const uint4*>(from_ + static_cast<unsigned>(i * stride())));
    }
  }

  const std::byte* from_;
  int row_, to_, group_ = 0;
  int rows_;                          ///< The run's rows from this thread's on.
  int step_, step_rows_ = tile_rows;  ///< From one stage to the next, in bytes and in rows.
  int bytes_;                         ///< From this thread's first byte to the end of the stage's row.
  uint4 held_[chunks]{};
};

/// The GEMV's epilogue: adds the warps' per-group sums in ascending order, as quant/arithmetic.hpp requires,
/// and writes the outputs. Each of the block's last threads handles one row of a tile for one input. Unused
/// slots hold zero, which changes no sum.
class group_adder {
 public:
  STRATA_DEVICE group_adder(const planned_gemv& job, const gemv_run& run, int thread) {
    const unsigned output = blockDim.x - 1 - thread;
    const int input = static_cast<int>(output / tile_rows), row = static_cast<int>(output % tile_rows);
    sums_at_ = kept(static_cast<int>(output * sum_slots * sizeof(float)));
    rows_ = input < run.inputs ? run.rows - row : 0;
    at_ = run.output_row(job, input) * job.weights.rows + run.first_row + row;
  }

  /// Adds the set of sums at offset `set` of shared memory.
  STRATA_DEVICE void add_stage(const planned_gemv& job, int set, bool ends_tile) {
    if (rows_ <= 0) return;
#pragma unroll
    for (int i = 0; i < sum_slots / 4; ++i) {
      const float4 four = shared_at<float4>(sums_at_ + set)[i];
      sum_ = sum_ + four.x + four.y;
      if (4 * i + 2 < most_block_warps(narrow_batch)) sum_ = sum_ + four.z + four.w;
    }
    if (!ends_tile) return;
    job.out[at_] = sum_;
    at_ += tile_rows;
    rows_ -= tile_rows;
    sum_ = 0;
  }

 private:
  int sums_at_, rows_, at_;
  float sum_ = 0;
};

/// Adds the outputs of a dense run, which the block has written, to the residual.
STRATA_DEVICE void add_to_residual(const planned_gemv& job, const gemv_run& run) {
  const int fours = run.rows / 4, width = job.weights.rows;
#pragma unroll 1
  for (int task = static_cast<int>(threadIdx.x); task < run.inputs * fours;
       task += static_cast<int>(blockDim.x)) {
    const int input = quick_quotient(task, fours), row = run.first_input + input;
    const int column = run.first_row + 4 * (task - input * fours);
    const float4 pending = *reinterpret_cast<const float4*>(job.out + (row * width + column));
    residual_columns(job.residual_add, row, width, column).add_pending(pending);
  }
}

}  // namespace strata::detail::gpu::decode
