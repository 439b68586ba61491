#pragma once

// The launch parameters of the quantised GEMV kernel.
//
// A launch is one wave of thread blocks. The tiles of all its matrices form a sequence, of which each block
// takes a part of equal cost. A block streams its tiles through shared memory one stage at a time, with one
// barrier a stage. All its threads copy the next stage, each warp multiplies one group (256 columns) of the
// current stage, and the last threads add up the warps' sums of the previous one.

#include "device.hpp"
#include "gpu/decode/activations.hpp"
#include "gpu/decode/gemv.hpp"

namespace strata::detail::gpu::decode {

/// A tile is 16 weight rows, the height of an MMA. A batch is the inputs that are multiplied by it together.
inline constexpr int tile_rows = 16;
inline constexpr int narrow_batch = group_capacity, wide_batch = 8;

/// The most warps in a thread block. A multiprocessor's registers hold twice as many.
constexpr int most_block_warps(int batch) { return batch == narrow_batch ? 10 : 8; }

/// The floats that each output has for its warps' sums. An odd number of `float4`s avoids bank conflicts.
inline constexpr int sum_slots = 12;

/// A GEMV with its launch geometry. A stage holds one tile's rows: all of their groups, or as many as the
/// block has warps for.
struct planned_gemv : gemv {
  int tiles;
  int batches;  ///< Of a dense matrix, the batches that follow each other in the sequence of tiles.
  int row_bytes;
  int groups, stage_groups;  ///< Groups in a weight row, and in a row of one stage.
  int pitch;                 ///< Bytes from one row of a stage to the next.
  int stage_at, stage_bytes;
  int second_stage;  ///< Bytes from the first stage's buffer to the second's, or 0 if only one fits.
  int start_tiles;   ///< The time to start on a matrix, counted in tiles.
  float tile_cost;   ///< The time for a tile, relative to that of the launch's other GEMVs.
};

/// The kernel's argument.
struct gemv_plan {
  int count;
  const group_list* experts;  ///< Null if all the matrices are dense.
  list_state list;
  float dense_cost, cost_per_expert;
  int codebook_at;
  planned_gemv gemvs[most_jobs];
};

// Shared memory holds, in order: two sets of the warps' sums (a double buffer), each warp's inputs if it does
// not keep them in registers, the format's codebook, and the stages.

constexpr int sum_set_bytes(int batch) { return batch * tile_rows * sum_slots * int{sizeof(float)}; }

#ifdef STRATA_MMA
inline constexpr int shared_input_bytes = 0;
#else
inline constexpr int shared_input_bytes = sizeof(activation_group);
#endif

constexpr int inputs_at(int batch, int warp) {
  return 2 * sum_set_bytes(batch) + warp * batch * shared_input_bytes;
}

template <class T = std::byte>
STRATA_DEVICE T* shared_at(int offset) {
  return reinterpret_cast<T*>(dynamic_shared<std::byte>() + offset);
}

/// Returns a value that is the same in all lanes, in a way that lets the compiler see so.
STRATA_DEVICE int uniform(int value) { return shuffle(value, 0); }

/// Returns `value` through a shuffle that the compiler cannot see through, which makes it keep the value in a
/// register. It would otherwise recompute the value at each use.
STRATA_DEVICE int kept(int value) { return shuffle(value, lane_index()); }

/// Integer division by way of a fast float reciprocal. It is exact for a dividend below 2^20.
STRATA_DEVICE int quick_quotient(int dividend, int divisor) {
  return static_cast<int>((static_cast<float>(dividend) + 0.5F) *
                          fast_reciprocal(static_cast<float>(divisor)));
}

template <int Batch>
void launch_gemvs(const stream& on, dim3 grid, int warps, std::size_t shared_bytes, const gemv_plan& plan);

}  // namespace strata::detail::gpu::decode
