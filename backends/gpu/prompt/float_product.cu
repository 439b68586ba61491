#include "gpu/prompt/float_product.hpp"

#include "gpu/kernels.hpp"
#include "gpu/prompt/bf16_tile.hpp"

namespace strata::detail::gpu::prompt {
namespace {

/// The last row stands in for those after it.
STRATA_DEVICE const std::byte* stacked_row(const float_product& job, int row, std::size_t row_bytes) {
  int t = 0;
  while (t + 1 < job.count && row >= job.targets[t].rows) row -= job.targets[t++].rows;
  return job.targets[t].weights + min(row, job.targets[t].rows - 1) * row_bytes;
}

/// The tile's first weight row is the target's row `band`, which may be negative.
template <class Tile>
STRATA_DEVICE void store(const Tile& tile, const float_product& job, const float_target& target, int band) {
#pragma unroll
  for (int own = 0; own < Tile::height / 16; ++own) {
    const int row = blockIdx.y * Tile::height + Tile::input_row(own / 2, own % 2);
    if (row >= job.rows) break;
    float* out = target.out[row] + blockIdx.z * job.part_stride;
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      const int column = band + Tile::weight_row(j / 2) + j % 2;
      if (column >= 0 && column < target.rows) out[column] = tile.sums[own / 2][j / 2][own % 2 * 2 + j % 2];
    }
  }
}

/// Block (x, y, z) takes band x of the stack, tile y of the input, and part z of the columns.
template <class Tile>
__global__ void __launch_bounds__(bf16_threads, 2) float_kernel(const __grid_constant__ float_product job) {
  release_dependents();
  await_inputs();
  const std::size_t row_bytes = packed_bytes(job.kept, job.columns);
  const int first_row = blockIdx.y * Tile::height, first_column = blockIdx.z * job.part_columns;
  const int skipped = packed_bytes(job.kept, first_column);
  int band = blockIdx.x * bf16_band;

  Tile tile;
  tile.multiply([&](int i) { return job.input + min(first_row + i, job.rows - 1) * row_bytes + skipped; },
                [&](int j) { return stacked_row(job, band + j, row_bytes) + skipped; },
                packed_bytes(job.kept, min(job.part_columns, job.columns - first_column)), job.kept);
#pragma unroll 1
  for (int t = 0; t < job.count; band -= job.targets[t++].rows) {
    if (band > -bf16_band && band < job.targets[t].rows) store(tile, job, job.targets[t], band);
  }
}

template <class Tile>
void multiply_in(const stream& on, const float_product& job, int bands, int parts) {
  launch(on, float_kernel<Tile>, dim3(bands, ceil_div(job.rows, Tile::height), parts), dim3(bf16_threads),
         Tile::shared_bytes, job);
}

}  // namespace

void multiply(const stream& on, const float_product& job) {
  int stacked = 0;
  for (int t = 0; t < job.count; ++t) stacked += job.targets[t].rows;
  const int bands = ceil_div(stacked, bf16_band), parts = ceil_div(job.columns, job.part_columns);
  if (prefers_short_tiles(on, job.rows, bands * parts)) {
    multiply_in<short_tile>(on, job, bands, parts);
  } else {
    multiply_in<tall_tile>(on, job, bands, parts);
  }
}

void pack(const stream& on, const matrix& weights, precision kept, std::byte* staging, std::byte* to) {
  const bool decodes = weights.format != weight_format::f32;
  auto* floats = reinterpret_cast<float*>(decodes ? staging : weights.data);
  if (decodes) {
    run(on, window{.kind = pass::prompt, .rows = weights.rows},
        embed_op{weights.data, weights.format, weights.columns, 1, 1, floats});
  }
  pack(on, {{floats, weights.columns}, nullptr, weights.columns}, weights.rows, kept, to);
}

}  // namespace strata::detail::gpu::prompt
