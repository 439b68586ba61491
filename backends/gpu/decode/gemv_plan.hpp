#pragma once

// The launch parameters of the quantised GEMV kernel.
//
// A thread block takes a run of one matrix's tiles, and one batch of inputs. Its warps are specialised. The
// last ones are loaders: they stream the tiles through a ring of pipeline stages in shared memory, and add up
// the results. The others are multipliers: each multiplies one group (256 columns) of each stage, and does as
// little else as it can, since unpacking weights is bound by instruction throughput.
//
// The block synchronises once after the loaders have written its header, once as each stage arrives, and once
// at the end.

#include "device.hpp"
#include "gpu/decode/gemv.hpp"

namespace strata::detail::gpu::decode {

/// A tile is 16 weight rows, the height of an MMA. A batch is the inputs that are multiplied by it together.
inline constexpr int tile_rows = 16;
inline constexpr int narrow_batch = group_capacity, wide_batch = 8;

inline constexpr int most_block_warps = 12, most_multipliers = 10;
inline constexpr int most_stages = 4;

/// A cache line. Copies are fastest when source and destination have the same offset within a line.
inline constexpr int line_bytes = 128;

/// The number of warps that fit in a multiprocessor's registers.
constexpr int resident_warps(int batch) { return batch == narrow_batch ? 32 : 24; }

/// A GEMV with its launch geometry. A pipeline stage holds one tile's rows: all of their groups, or as many
/// as the block has multiplier warps for.
struct planned_gemv : gemv {
  int blocks;
  int tiles;
  int row_bytes, group_bytes;
  int groups, stage_groups;  ///< Groups in a weight row, and in a row of one stage.
  int codebook_bytes;
  int stages, stage_bytes;
  int pitch;            ///< Bytes from one row of a stage to the next.
  int next_tile_bytes;  ///< Bytes of the next launch's weights to prefetch into L2 for each tile.
};

struct alignas(line_bytes) block_header {
  int steps;                     ///< The number of stages that the block will process.
  int first_groups[wide_batch];  ///< For each input, the index of its first `activation_group`.
};

/// The kernel's argument. Shared memory holds, in order: the `block_header`, two sets of the multipliers'
/// partial sums (a double buffer, `set_bytes` each), the format's codebook, and the pipeline stages.
struct gemv_plan {
  int ends[most_jobs];  ///< For each GEMV, the index after its last thread block.
  int multipliers, loaders;
  int set_bytes;
  int early_stages;  ///< The stages that a block starts to copy before its inputs are ready.
  list_state list;
  planned_gemv gemvs[most_jobs];

  static constexpr int sums_at = sizeof(block_header);
  STRATA_HOST_DEVICE int codebook_at() const { return sums_at + 2 * set_bytes; }
  STRATA_HOST_DEVICE int stages_at(const planned_gemv& job) const {
    return codebook_at() + job.codebook_bytes;
  }
};

template <class T = std::byte>
STRATA_DEVICE T* shared_at(int offset) {
  return reinterpret_cast<T*>(dynamic_shared<std::byte>() + offset);
}

/// Returns `value` through a shuffle that the compiler cannot see through, which makes it keep the value in a
/// register. It would otherwise recompute the value at each use.
STRATA_DEVICE int kept(int value) { return shuffle(value, lane_index()); }
STRATA_DEVICE std::byte* kept(std::byte* address) {
  return reinterpret_cast<std::byte*>(shuffle(reinterpret_cast<std::uintptr_t>(address), lane_index()));
}

/// Given the index after each job's last thread block, returns this block's job (x) and its index in it (y).
template <int Count>
STRATA_DEVICE int2 job_of_block(const int (&ends)[Count]) {
  const int block = static_cast<int>(blockIdx.x);
  int2 found{0, block};
#pragma unroll
  for (int i = 0; i + 1 < Count; ++i)
    if (block >= ends[i]) found = {i + 1, block - ends[i]};
  return found;
}

/// Integer division by way of a fast float reciprocal. It is exact for a dividend below 2^20.
STRATA_DEVICE int quick_quotient(int dividend, int divisor) {
  return static_cast<int>((static_cast<float>(dividend) + 0.5F) *
                          fast_reciprocal(static_cast<float>(divisor)));
}

template <int Batch>
void launch_gemvs(const stream& on, int blocks, std::size_t shared_bytes, const gemv_plan& plan);

}  // namespace strata::detail::gpu::decode
