#pragma once

// What the host tells the kernel of quantised products.
//
// A block takes a run of one matrix's tiles, and one batch of inputs. Its last warps are porters: they stream
// the tiles through a ring of stages in shared memory, and add up the results. Each of the others multiplies
// one group of each stage, and does as little else as it can, since unpacking is bound by instructions.
//
// The block meets once when the porters have written its notes, once as each stage has arrived, and once at
// the end.

#include "device.hpp"
#include "gpu/decode/gemv.hpp"

namespace strata::detail::gpu::decode {

/// A tile is the rows of a matrix that are multiplied together, and a batch is the inputs.
inline constexpr int tile_rows = 16;
inline constexpr int narrow_batch = group_capacity, wide_batch = 8;

inline constexpr int most_block_warps = 12, most_multipliers = 10;
inline constexpr int most_stages = 4;

/// Copies are fastest between the same places in a line of the cache and of shared memory.
inline constexpr int line_bytes = 128;

/// The warps for which a multiprocessor has registers.
constexpr int resident_warps(int batch) { return batch == narrow_batch ? 32 : 24; }

/// A stage is one tile's columns, or as many of them as the block has warps for.
struct planned_gemv : gemv {
  int blocks;
  int tiles;
  int row_bytes, group_bytes;
  int groups, stage_groups;  ///< In a row, and in a stage.
  int codebook_bytes;
  int stages, stage_bytes;
  int pitch;            ///< From one row of a stage to the next.
  int next_tile_bytes;  ///< What a block asks the L2 cache for with each tile, of the next launch's bytes.
};

struct alignas(line_bytes) block_header {
  int steps;                     ///< The stages to come.
  int first_groups[wide_batch];  ///< Where each input starts among the rounded groups.
};

/// Shared memory holds the notes, two sets of each multiplier's sums, the codebook, and the stages.
struct gemv_plan {
  int ends[most_jobs];  ///< Of each product's blocks.
  int multipliers, loaders;
  int set_bytes;
  int early_stages;  ///< Those that a block copies while it waits for its inputs.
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

/// The same value, which the compiler can only keep. It would otherwise work it out again at each use.
STRATA_DEVICE int kept(int value) { return shuffle(value, lane_index()); }
STRATA_DEVICE std::byte* kept(std::byte* address) {
  return reinterpret_cast<std::byte*>(shuffle(reinterpret_cast<std::uintptr_t>(address), lane_index()));
}

/// Which of the jobs that end at these blocks is this block's, and its place in that job.
template <int Count>
STRATA_DEVICE int2 job_of_block(const int (&ends)[Count]) {
  const int block = static_cast<int>(blockIdx.x);
  int2 found{0, block};
#pragma unroll
  for (int i = 0; i + 1 < Count; ++i)
    if (block >= ends[i]) found = {i + 1, block - ends[i]};
  return found;
}

/// Rounds down, for a dividend below 2^20.
STRATA_DEVICE int quick_quotient(int dividend, int divisor) {
  return static_cast<int>((static_cast<float>(dividend) + 0.5F) *
                          fast_reciprocal(static_cast<float>(divisor)));
}

template <int Batch>
void launch_gemvs(const stream& on, int blocks, std::size_t shared_bytes, const gemv_plan& plan);

}  // namespace strata::detail::gpu::decode
