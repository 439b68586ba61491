#pragma once

// The quantised GEMV kernel. gemv_plan.hpp describes how the work is divided.

#include <algorithm>

#include "gpu/decode/gemv_pipeline.hpp"
#include "gpu/decode/group_dot4.hpp"
#include "gpu/decode/group_mma.hpp"

namespace strata::detail::gpu::decode {

template <class Trait>
STRATA_DEVICE void copy_codebook(int place, int thread) {
  constexpr int count = Trait::codebook_size * sizeof(typename Trait::codebook_entry) / sizeof(uint4);
  if constexpr (count > 0) {
#pragma unroll 1
    for (int i = thread; i < count; i += static_cast<int>(blockDim.x))
      shared_at<uint4>(place)[i] = reinterpret_cast<const uint4*>(Trait::codebook())[i];
  }
}

template <class Trait, int Batch>
STRATA_DEVICE void multiply_run(const gemv_plan& plan, const planned_gemv& job, const gemv_run& run) {
  // The compiler would otherwise compute what every format derives from the lane's index before the loop over
  // the runs, and hold all of it in registers.
  const int lane = kept(lane_index()) & (warp_size - 1);
  const int warp = uniform(static_cast<int>(threadIdx.x / warp_size));
  stage_copier<Trait> copier(job, run, warp * warp_size + lane);
  copy_codebook<Trait>(plan.codebook_at, warp * warp_size + lane);
  const int first_group =
      quick_quotient(run.output_row(job, lane % Batch), job.experts.selections_per_input) * job.groups;
  group_gemv<Trait, Batch> gemv(lane, shared_at<activation_group>(inputs_at(Batch, warp)), run.inputs);
  group_adder adder(job, run, warp * warp_size + lane);

  int stage_group = 0, rows_at[2], columns;
  const auto find_rows = [&] {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = gemv.first_row() + 8 * i;
      rows_at[i] = row * job.pitch + misalignment<Trait>(job, row, stage_group) + warp * group_bytes<Trait>;
    }
  };
  if (is_aligned<Trait>) find_rows();
  const auto take_group = [&] {
    const int group = stage_group + warp;
    if (!is_aligned<Trait>) find_rows();
    columns = warp < job.stage_groups ? job.weights.columns - group * group_weights : 0;
    gemv.load(static_cast<const activation_group*>(job.input), first_group + min(group, job.groups - 1));
  };
  const bool long_rows = job.stage_groups < job.groups;
  const int sums_at =
      kept(int{sizeof(float)} * ((gemv.first_input() * tile_rows + gemv.first_row()) * sum_slots + warp));
  await_inputs();
  take_group();

  int stage = job.stage_at, set = 0;
  const int other_stage = stage ^ (stage + job.second_stage);
  copier.store(stage);
  if (long_rows) copier.aim_at_next(job);
  sync_block();
#pragma unroll 1
  for (int rows = run.rows; rows > 0; set ^= sum_set_bytes(Batch)) {
    copier.load_next();
    const auto put = [&](int row, int input, float sum) {
      shared_at<float>(sums_at + set)[(input * tile_rows + row) * sum_slots] = sum;
    };
    if (columns > 0) {
      gemv.multiply({{shared_at(stage + rows_at[0]), shared_at(stage + rows_at[1])},
                     shared_at(plan.codebook_at),
                     columns},
                    put);
    } else {
#pragma unroll
      for (int i = 0; i < Batch * tile_rows; i += warp_size)
        shared_at<float>(set)[(i + lane) * sum_slots + warp] = 0;
    }
    if (long_rows) {
      stage_group = next_stage(job, stage_group);
      take_group();
    }
    if (other_stage == 0) sync_block();
    stage ^= other_stage;
    copier.store(stage);
    if (long_rows) copier.aim_at_next(job);
    sync_block();
    adder.add_stage(job, set, stage_group == 0);
    if (stage_group == 0) rows -= tile_rows;
  }
}

/// The run of tiles `first_tile` to `end_tile` of the job's `batch`-th batch or group of selections.
template <int Batch>
STRATA_DEVICE gemv_run run_of(const planned_gemv& job, int batch, int first_tile, int end_tile) {
  const int first_row = first_tile * tile_rows,
            rows = min(end_tile * tile_rows, job.weights.rows) - first_row;
  if (!job.experts.list) {
    const int first_input = (batch + static_cast<int>(blockIdx.y)) * Batch;
    return {job.weights.data, first_row, rows, first_input, min(Batch, job.out_rows - first_input), {}};
  }
  // This can run before `await_inputs`, when L1 may still hold an earlier layer's list, so bypass L1.
  const auto* from = reinterpret_cast<const uint4*>(job.experts.list->groups + batch);
  const uint4 words[] = {load_fresh(from), load_fresh(from + 1)};
  const auto group = bits_as<selection_group>(words);
  return {group.weights + job.experts.offset, first_row, rows, 0, uniform(group.count),
          bits_as<uint2>(group.selections)};
}

/// Unless `Only` is void, this skips a run of any other format than the one with that trait.
template <int Batch, class Only>
STRATA_DEVICE void do_run(const gemv_plan& plan, const planned_gemv& job, const gemv_run& run) {
  if constexpr (std::is_void_v<Only>) {
    switch (job.weights.format) {
#define STRATA_CASE(name, id, count, bytes)             \
  case weight_format::name:                             \
    multiply_run<formats::name, Batch>(plan, job, run); \
    break;
      STRATA_QUANTISED_FORMATS(STRATA_CASE)
#undef STRATA_CASE
      default:
        __builtin_unreachable();
    }
  } else {
    if (job.weights.format != format_of<Only>) return;
    multiply_run<Only, Batch>(plan, job, run);
  }
  if (job.residual_add.streams == 0) return;
  sync_block();
  add_to_residual(job, run);
}

template <int Batch, class Only = void>
__global__ void __launch_bounds__(most_block_warps(Batch) * warp_size, 2)
    multiply_quantised(const __grid_constant__ gemv_plan plan) {
  if (plan.experts && plan.list == list_state::changing) await_inputs();
  release_dependents();
  const int experts =
      plan.experts ? uniform(load_fresh(reinterpret_cast<const std::uint32_t*>(&plan.experts->count))) : 0;
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < 2 * sum_set_bytes(Batch) / sizeof(float4); i += blockDim.x)
    shared_at<float4>(0)[i] = {};

  // The sequence of tiles has a gap of `start_tiles` before each matrix, so a block that has to start on a
  // second matrix gets fewer tiles.
  const float share = fmaf(static_cast<float>(experts), plan.cost_per_expert, plan.dense_cost) *
                      fast_reciprocal(static_cast<float>(gridDim.x));
  float cost_before = 0;
#pragma unroll 1
  for (int index = 0, first = 0; index < plan.count;) {
#ifdef __HIP__
    // With a reference, the argument would have so many uses that clang copied all of it to scratch memory.
    const planned_gemv job = plan.gemvs[index];
#else
    const planned_gemv& job = plan.gemvs[index];
#endif
    const int period = job.start_tiles + job.tiles,
              count = (job.experts.list ? experts : job.batches) * period;
    const auto first_of_block = [&](unsigned block) {
      const float cost = fmaf(static_cast<float>(block), share, -cost_before);
      const int tile = static_cast<int>(fmaf(cost, fast_reciprocal(job.tile_cost), 0.5F));
      return block == gridDim.x ? count : min(tile, count);
    };
    first = max(first, first_of_block(blockIdx.x));
    const int end = first_of_block(blockIdx.x + 1);
    if (first < end) {
      const int batch = quick_quotient(first, period), origin = batch * period + job.start_tiles;
      const int first_tile = max(first - origin, 0), end_tile = min(end - origin, job.tiles);
      if (first_tile < end_tile)
        do_run<Batch, Only>(plan, job, run_of<Batch>(job, batch, first_tile, end_tile));
      first = origin + job.tiles;
      if (first < end) continue;
    }
    if (end < count) break;
    cost_before = fmaf(static_cast<float>(count), job.tile_cost, cost_before);
    first = 0;
    ++index;
  }
  await_inputs();
}

template <int Batch>
void launch_gemvs(const stream& on, dim3 grid, int warps, std::size_t shared_bytes, const gemv_plan& plan) {
#ifdef STRATA_COMPILED_AT_LAUNCH
  // A kernel with every format would take the driver minutes to compile, so each format has a launch.
  for (const planned_gemv* job = plan.gemvs; job < plan.gemvs + plan.count; ++job) {
    const auto is_alike = [&](const planned_gemv& other) {
      return other.weights.format == job->weights.format;
    };
    if (std::any_of(plan.gemvs, job, is_alike)) continue;
    with_format(job->weights.format, [&](auto trait) {
      launch(on, entry_point<multiply_quantised<Batch, decltype(trait)>>, grid, warps * warp_size,
             shared_bytes, plan);
    });
  }
#else
  launch(on, entry_point<multiply_quantised<Batch>>, grid, warps * warp_size, shared_bytes, plan);
#endif
}

}  // namespace strata::detail::gpu::decode
