#pragma once

// The integer GEMM kernel: multiplies quantised weights by a tile of int8 input rows, a group (256 columns)
// at a time.
//
// Each warp has its own 32 weight rows. It unpacks one group of them into MMA fragments, and runs through the
// tile's rows while the next group of weights and inputs is copied into shared memory. A short tile therefore
// costs only its own rows, which suits experts, and the block synchronises only once per group.

#include <algorithm>

#include "gpu/prefill/staging.hpp"

namespace strata::detail::gpu::prefill {

inline constexpr int warp_fragments = warp_rows / 16;

/// A warp's accumulators for a whole tile.
///
/// The loops skip the steps past the tile's end with `continue`. With `break`, the compiler would copy the
/// accumulators at every exit.
template <int Capacity>
class tile_totals {
 public:
  template <class Format>
  STRATA_DEVICE void add(const weight_fragments<Format> (&weights)[warp_fragments], const std::byte* stage,
                         int count) {
#pragma unroll
    for (int step = 0; step < Capacity; step += tile_step) {
      if (step > 0 && step >= count) continue;
#pragma unroll
      for (int first = step; first < step + tile_step; first += 8) {
        const input_fragments<Format> input(stage + first * input_fragments<Format>::stride);
#pragma unroll
        for (int f = 0; f < warp_fragments; ++f) add_group(values_[first / 8][f], weights[f], input);
      }
    }
  }

  STRATA_DEVICE void store(const integer_gemm& job, const int* out_rows, int count, int first_row) const {
    const int column = first_row + lane_index() / 4 * quad_rows, left = job.rows - column;
    if (left <= 0) return;
    const strided<float> out{job.out.data + column, job.out.stride};
    if (out.stride % quad_rows == 0 && left >= quad_rows) {
      for_each_row(count, [&](int i, float4 four) { object_at<float4>(out[out_rows[i]]) = four; });
    } else {
      for_each_row(count, [&](int i, float4 four) {
        float* to = out[out_rows[i]];
        to[0] = four.x;
        if (left > 1) to[1] = four.y;
        if (left > 2) to[2] = four.z;
        if (left > 3) to[3] = four.w;
      });
    }
  }

 private:
  template <class Write>
  STRATA_DEVICE void for_each_row(int count, Write write) const {
#pragma unroll
    for (int step = 0; step < Capacity; step += tile_step) {
      if (step > 0 && step >= count) continue;
#pragma unroll
      for (int own = 0; own < tile_step / 4; ++own) {
        const int octet = step / 8 + own / 2, i = own % 2;
        const auto& sums = values_[octet];
        write(8 * octet + lane_index() % 4 * 2 + i,
              float4{sums[0][i], sums[0][i + 2], sums[1][i], sums[1][i + 2]});
      }
    }
  }

  float values_[Capacity / 8][warp_fragments][4] = {};
};

/// A thread block's position in its work: it takes all groups of one band, and then the next band.
struct band_cursor {
  int band;  ///< The band's first weight row.
  int group;

  STRATA_DEVICE band_cursor next(int groups, int band_rows) const {
    return group + 1 < groups ? band_cursor{band, group + 1} : band_cursor{band + band_rows, 0};
  }
};

/// Thread block (x, y) multiplies tile y by `bands` consecutive bands, starting at band x * bands.
template <class Format>
__global__ void __launch_bounds__(band_memory<Format>::most_warps* warp_size,
                                  most_block_warps / band_memory<Format>::most_warps)
    integer_kernel(integer_gemm job, int bands) {
  auto& shared = *dynamic_shared<band_memory<Format>>();
  const int warp =
      // The shuffle tells the compiler that `warp` is uniform across the warp.
      shuffle(static_cast<int>(threadIdx.x) / warp_size, 0);
  release_dependents();
  await_inputs();
  const row_tile tile = job.tiles.at(blockIdx.y);
  if (tile.count == 0) return;
  const int band_rows = shared.warps() * warp_rows;
  const int first_row = blockIdx.x * bands * band_rows,
            end_row = min(first_row + bands * band_rows, job.rows);
  const int groups = job.input.groups;

  const staged_weights<Format> staged(shared.weights_of(warp), tile.weights + job.offset, job);
  const int own = warp * warp_rows;
  if (first_row + own < end_row) staged.fetch(first_row + own, 0);
  shared.fetch_codebook();
  shared.table.fill(job, tile);
  sync_block();
  shared.fetch_stage(job.input, warp, tile.count, 0, 0);

  for (int band = first_row, stage_row = 0; band < end_row; band += band_rows) {
    const int row = band + own;
    tile_totals<band_memory<Format>::capacity> totals;
    for (int group = 0; group < groups; ++group) {
      const band_cursor next = band_cursor{band, group}.next(groups, band_rows),
                        later = next.next(groups, band_rows);
      const std::byte* inputs = shared.input(stage_row);
      stage_row = job.tiles.height - stage_row;
      commit_copies();
      await_copies<0>();
      sync_block();
      if (next.band < end_row) shared.fetch_stage(job.input, warp, tile.count, next.group, stage_row);
      if (row >= end_row) continue;

      weight_fragments<Format> weights[warp_fragments];
      const int present = static_cast<unsigned>(job.columns - group * group_weights) / Format::weights;
#pragma unroll
      for (int f = 0; f < warp_fragments; ++f) {
        weights[f].load({staged.row(row, group, 2 * f), staged.row(row, group, 2 * f + 1)}, present,
                        shared.codebook, shared.weights_of(warp) + staged_weights<Format>::bytes);
      }
      sync_warp();
      if (next.band + own < end_row) staged.fetch(next.band + own, next.group);
      // A short tile finishes a group faster than weights arrive from VRAM, so prefetch one more into L2.
      if (tile.count <= 2 * tile_step && later.band + own < end_row)
        staged.prefetch(later.band + own, later.group);
      totals.add(weights, inputs, tile.count);
    }
    totals.store(job, shared.table.out_rows, tile.count, row);
  }
}

template <class Format>
void multiply_as(const stream& on, const integer_gemm& job, int warps) {
  // With short weight rows a block takes several bands to amortise its start-up, while the GPU stays full.
  constexpr int worthwhile_steps = 10, warps_to_fill = 48;
  const int all_bands = ceil_div(job.rows, warps * warp_rows);
  const int spare = all_bands * warps * job.tiles.count / (warps_to_fill * on.multiprocessors);
  const int bands = std::clamp(spare, 1, ceil_div(worthwhile_steps, job.input.groups));
  launch(on, entry_point<integer_kernel<Format>>, dim3(ceil_div(all_bands, bands), job.tiles.count),
         dim3(warps * warp_size), band_memory<Format>::bytes(warps, job.tiles.height), job, bands);
}

}  // namespace strata::detail::gpu::prefill
