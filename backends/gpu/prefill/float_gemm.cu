#include "gpu/prefill/float_gemm.hpp"

#include <algorithm>

#include "gpu/kernels.hpp"
#include "gpu/prefill/bf16_tile.hpp"

namespace strata::detail::gpu::prefill {
namespace {

/// The tile for GEMMs that are too small to fill the GPU with large tiles.
using small_tile = bf16_tile<32, 32, 4, 3>;

/// The address of a row of the targets' matrices, stacked on each other. Rows past the end are clamped.
STRATA_DEVICE const std::byte* stacked_row(const float_gemm& job, int row, std::size_t row_bytes) {
  int t = 0;
  while (t + 1 < job.count && row >= job.targets[t].rows) row -= job.targets[t++].rows;
  return job.targets[t].weights + min(row, job.targets[t].rows - 1) * row_bytes;
}

/// Writes the tile's results that belong to `target`. `band` is the index in `target` of the tile's first
/// weight row, and is negative if the band starts in an earlier target.
template <class Tile>
STRATA_DEVICE void store(const Tile& tile, const float_gemm& job, const float_target& target, int band) {
#pragma unroll
  for (int i = 0; i < Tile::own_inputs; ++i) {
    const int row = blockIdx.y * Tile::height + Tile::input_row(i);
    if (row >= job.rows) continue;
    float* out = target.out[row] + blockIdx.z * job.part_stride;
#pragma unroll
    for (int j = 0; j < Tile::own_weights; ++j) {
      const int column = band + Tile::weight_row(j);
      if (column >= 0 && column < target.rows) out[column] = tile.result(i, j);
    }
  }
}

/// The BF16 GEMM. Thread block (x, y, z) takes band x of the stacked weights, tile y of the input rows, and
/// split-K part z of the columns.
template <class Tile>
__global__ void __launch_bounds__(bf16_threads, 2) float_kernel(const __grid_constant__ float_gemm job) {
  release_dependents();
  await_inputs();
  const std::size_t row_bytes = packed_bytes(job.kept, job.columns);
  const int first_row = blockIdx.y * Tile::height, first_column = blockIdx.z * job.part_columns;
  const int skipped = packed_bytes(job.kept, first_column);
  int band = blockIdx.x * Tile::band;

  Tile tile;
  tile.multiply([&](int i) { return job.input + min(first_row + i, job.rows - 1) * row_bytes + skipped; },
                [&](int j) { return stacked_row(job, band + j, row_bytes) + skipped; },
                packed_bytes(job.kept, min(job.part_columns, job.columns - first_column)), job.kept);
#pragma unroll 1
  for (int t = 0; t < job.count; band -= job.targets[t++].rows) {
    if (band > -Tile::band && band < job.targets[t].rows) store(tile, job, job.targets[t], band);
  }
}

template <class Tile>
dim3 grid_of(const float_gemm& job) {
  int stacked = 0;
  for (int t = 0; t < job.count; ++t) stacked += job.targets[t].rows;
  return dim3(ceil_div(stacked, Tile::band), ceil_div(job.rows, Tile::height),
              ceil_div(job.columns, job.part_columns));
}

int blocks_in(dim3 grid) { return static_cast<int>(grid.x * grid.y * grid.z); }

template <class Tile>
void multiply_in(const stream& on, const float_gemm& job) {
  // With overlapped launches, blocks crowd onto the first multiprocessors to come free. If there is one for
  // each block, ask for enough shared memory that two blocks cannot share it.
  const dim3 grid = grid_of<Tile>(job);
  const std::size_t alone = blocks_in(grid) <= on.multiprocessors ? on.max_shared_bytes * 5 / 8 : 0;
  launch(on, entry_point<float_kernel<Tile>>, grid, dim3(bf16_threads),
         std::max<std::size_t>(Tile::shared_bytes, alone), job);
}

}  // namespace

void multiply(const stream& on, const float_gemm& job) {
  if (3 * blocks_in(grid_of<large_tile>(job)) < on.multiprocessors) {
    multiply_in<small_tile>(on, job);
  } else {
    multiply_in<large_tile>(on, job);
  }
}

void pack(const stream& on, const matrix& weights, precision kept, std::byte* staging, std::byte* to) {
  const bool decodes = weights.format != weight_format::f32;
  auto* floats = reinterpret_cast<float*>(decodes ? staging : weights.data);
  if (decodes) {
    run(on, window{.kind = pass::prefill, .rows = weights.rows},
        embed_op{weights.data, weights.format, weights.columns, 1, 1, floats});
  }
  pack(on, {{floats, weights.columns}, nullptr, weights.columns}, weights.rows, kept, to);
}

}  // namespace strata::detail::gpu::prefill
