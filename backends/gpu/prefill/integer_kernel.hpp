#pragma once

// The integer GEMM kernel: multiplies quantised weights by a tile of int8 input rows, a group (256 columns)
// at a time.
//
// Each warp has its own weight rows. It unpacks one group of them into registers, and runs through the tile's
// rows while the next weights and inputs are copied into shared memory. A short tile therefore costs only its
// own rows, which suits experts.

#include <algorithm>

#include "gpu/prefill/outputs.hpp"
#include "gpu/prefill/staging.hpp"

namespace strata::detail::gpu::prefill {

/// A warp's accumulators for a whole tile: step 4 of quant/arithmetic.hpp.
template <class Format>
class tile_totals {
  using weights = warp_weights<Format>;
  static constexpr int steps = weights::capacity / tile_step;
  static constexpr int step_values = weights::lane_inputs * weights::lane_rows;

 public:
  using step_sums = float[weights::lane_inputs][weights::lane_rows];

  /// `step` must be a constant, since registers cannot be indexed.
  STRATA_DEVICE void add(int step, const step_sums& sums) {
#pragma unroll
    for (int i = 0; i < step_values; ++i) {
      float& total = values_[step][i / weights::lane_rows][i % weights::lane_rows];
      total = fmaf(sums[i / weights::lane_rows][i % weights::lane_rows], 1.0F / weight_group<Format>::gain,
                   total);
    }
  }

  /// Moves each step's totals to the step before, and the first's to the last.
  STRATA_DEVICE void rotate() {
#pragma unroll
    for (int i = 0; i < step_values; ++i) {
      const int input = i / weights::lane_rows, r = i % weights::lane_rows;
      const float first = values_[0][input][r];
#pragma unroll
      for (int step = 1; step < steps; ++step) values_[step - 1][input][r] = values_[step][input][r];
      values_[steps - 1][input][r] = first;
    }
  }

  STRATA_DEVICE void store(const integer_gemm& job, const unsigned* out_rows, int count,
                           int first_row) const {
    store_outputs<weights::lane_rows>(job, first_row + weights::first_row(), [&](auto store_row) {
    // With `break` in place of `continue`, the compiler would copy the accumulators at every exit.
#pragma unroll
      for (int step = 0; step < steps; ++step) {
        if (step * tile_step >= count) continue;
#pragma unroll
        for (int own = 0; own < weights::lane_inputs; ++own) {
          const int i = step * tile_step + weights::input_of(own);
          store_row(i < count, out_rows[i], values_[step][own]);
        }
      }
    });
  }

 private:
  step_sums values_[steps] = {};
};

/// The shuffle tells the compiler that the result is uniform across the warp.
STRATA_DEVICE int own_warp() { return shuffle(static_cast<int>(threadIdx.x) / warp_size, 0); }

/// Thread block (x, y) multiplies tile y by the x-th `block_rows` weight rows.
template <class Format>
__global__ void __launch_bounds__(most_block_warps* warp_size)
    integer_kernel(integer_gemm job, int block_rows) {
  using weights_type = warp_weights<Format>;
  using memory = band_memory<Format>;
  constexpr int warp_rows = weights_type::warp_rows, stage_rows = memory::stage_rows;
  auto& shared = *dynamic_shared<memory>();
  const int warp = own_warp();
  release_dependents();
  await_inputs();
  const row_tile tile = job.tiles.at(blockIdx.y);
  if (tile.count == 0) return;
  const int band_rows = blockDim.x / warp_size * warp_rows, groups = job.input.groups;
  const int first_row = blockIdx.x * block_rows, end_row = min(first_row + block_rows, job.rows);

  staged_weights<Format> staged(shared.weights_of(warp), tile.weights + job.offset, job, first_row);
  staged.seek(first_row + warp * warp_rows, 0);
  staged.fetch();
  shared.fetch_codebook();
  shared.list_rows(job, tile);
  sync_block();
  shared.fetch_inputs(job.input, warp, 0, 0, tile.count, 0);

  for (int band = first_row, stage = stage_rows; band < end_row; band += band_rows) {
    // A warp that lies past the matrix's end only helps with the inputs.
    const int row = band + warp * warp_rows, own_count = row < end_row ? tile.count : 0;
    tile_totals<Format> totals;
    for (int group = 0; group < groups; ++group) {
      const int next_group = group + 1 < groups ? group + 1 : 0;
      const bool continues = next_group > 0 || band + band_rows < end_row;
      // Waits for the inputs from row `first` on, and starts to copy those that follow them.
      const auto next_stage = [&](int first) {
        await_block_copies();
        const bool more = first + stage_rows < tile.count;
        shared.fetch_inputs(job.input, warp, more ? group : next_group, more ? first + stage_rows : 0,
                            more || continues ? tile.count : 0, stage);
        stage = stage_rows - stage;
        sync_warp();  // Otherwise nvcc takes the loops to be divergent.
      };
      next_stage(0);

      weights_type weights;
      weights.unpack(staged.fetched(group, shared.codebook()));
      sync_warp();
      next_group > 0 ? staged.seek_next_group() : staged.seek(row + band_rows, 0);
      if (continues) staged.fetch();
      if (tile.count <= 2 * tile_step) {
        // A short tile finishes a group faster than weights arrive from VRAM, so prefetch one more into L2.
        const bool wraps = group + 2 >= groups;
        staged.prefetch(wraps ? row + band_rows : row, wraps ? group + 2 - groups : group + 2);
      }

      const bool is_short = job.columns - group * group_weights <= group_weights / 2;
      const auto add_step = [&](int first) {
        if (first > 0 && first % stage_rows == 0 && first < tile.count) next_stage(first);
        if (first > 0 && first >= own_count) return;
        const int at = stage + first % stage_rows;
        typename tile_totals<Format>::step_sums sums = {};
        weights.multiply(sums,
                         {shared.codes + at * input_stride, shared.notes + at * memory::layout::notes_stride,
                          tile.count - first, first == 0, is_short});
        totals.add(weights_type::unrolls_steps ? first / tile_step : 0, sums);
      };
      if constexpr (weights_type::unrolls_steps) {
#pragma unroll
        for (int first = 0; first < memory::capacity; first += tile_step) add_step(first);
      } else {
#pragma unroll 1
        for (int first = 0; first < memory::capacity; first += tile_step) {
          add_step(first);
          totals.rotate();
        }
      }
    }
    totals.store(job, shared.out_rows, own_count, row);
  }
}

#ifdef STRATA_MMA
/// Fills `job.unpacked` with a `weight_image` for each band, group and warp. Thread block (x, y) takes group
/// x of band y.
template <class Format>
__global__ void __launch_bounds__(usual_block_warps* warp_size) unpack_kernel(integer_gemm job) {
  auto& shared = *dynamic_shared<band_memory<Format>>();
  const int warp = own_warp(), group = blockIdx.x, band = blockIdx.y * dense_band_rows;
  staged_weights<Format> staged(shared.weights_of(warp), job.tiles.whole.weights + job.offset, job, band);
  release_dependents();
  await_inputs();
  staged.seek(band + warp * most_warp_rows, group);
  staged.fetch();
  shared.fetch_codebook();
  await_block_copies();
  mma_weights<Format> weights;
  weights.unpack(staged.fetched(group, shared.codebook()));
  const std::size_t image = (blockIdx.y * gridDim.x + group) * usual_block_warps + warp;
  weights.save(job.unpacked + image * weight_image<Format>::bytes);
}
#endif

template <class Format>
void multiply_as(const stream& on, const integer_gemm& job) {
  using memory = band_memory<Format>;
  static_assert(memory::bytes(usual_block_warps) <= memory::most_bytes);
#ifdef STRATA_MMA
  if constexpr (has_images<Format>) {
    if (job.unpacked != nullptr) {
      launch(on, entry_point<unpack_kernel<Format>>,
             dim3(job.input.groups, ceil_div(job.rows, dense_band_rows)), dim3(usual_block_warps * warp_size),
             memory::bytes(usual_block_warps), job);
      return multiply_unpacked(on, format_of<Format>, job);
    }
  }
#endif
  // A multiprocessor has registers for eight warps. Two blocks of four hide each other's barriers, but one
  // block of eight needs less shared memory. The driver reserves 1 KiB for the second block.
  const bool is_wide = 2 * memory::bytes(usual_block_warps) + 1024 > on.max_shared_bytes &&
                       memory::bytes(most_block_warps) <= on.max_shared_bytes;
  const int warps = is_wide ? most_block_warps : usual_block_warps;
  // With short weight rows a block takes several bands to amortise its start-up, while the GPU stays full.
  constexpr int worthwhile_groups = 20, warps_to_fill = 96;
  const int band_rows = warps * most_warp_rows, all_bands = ceil_div(job.rows, band_rows);
  const int spare = all_bands * warps * job.tiles.count / (warps_to_fill * on.multiprocessors);
  const int runs = ceil_div(all_bands, std::clamp(spare, 1, ceil_div(worthwhile_groups, job.input.groups)));
  const int block_rows = ceil_div(all_bands, runs) * band_rows;
  launch(on, entry_point<integer_kernel<Format>>, dim3(ceil_div(job.rows, block_rows), job.tiles.count),
         dim3(warps * warp_size), memory::bytes(warps), job, block_rows);
}

}  // namespace strata::detail::gpu::prefill
