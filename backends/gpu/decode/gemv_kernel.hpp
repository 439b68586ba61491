#pragma once

// The quantised GEMV kernel, and the code of its multiplier warps. gemv_plan.hpp describes how the work is
// divided, and gemv_loader.hpp has the loader warps.

#include "gpu/decode/gemv_loader.hpp"
#include "gpu/decode/group.hpp"

namespace strata::detail::gpu::decode {

template <class Trait, int Batch>
STRATA_DEVICE void run_multiplier(const gemv_plan& plan, const planned_gemv& job, int warp, int steps) {
  using multiplier = group_gemv<Trait, Batch>;
  constexpr int owned = multiplier::owned;
  constexpr int group_bytes = static_cast<int>(bytes_of(format_of<Trait>, group_weights));
  const block_header& header = *shared_at<block_header>(0);
  const int quad = lane_index() / 4;
  const int weights_at = kept(plan.stages_at(job) + quad * job.pitch + warp * group_bytes);
  const int sums_at =
      kept(gemv_plan::sums_at +
           int{sizeof(float)} * ((warp * Batch + multiplier::own_input(0)) * tile_rows + quad));

  multiplier gemv;
  const auto load_inputs = [&](int group) {
    const auto* groups = static_cast<const activation_group*>(job.input) + min(group, job.groups - 1);
    const activation_group* own[owned];
#pragma unroll
    for (int n = 0; n < owned; ++n) own[n] = groups + header.first_groups[multiplier::own_input(n)];
    gemv.load(groups[header.first_groups[multiplier::supplied_input()]], own);
  };
  const int ring_bytes = job.stages * job.stage_bytes;
  const bool whole_rows = job.stage_groups == job.groups;
  int first_group = 0, shift = 0, slot = 0, set = 0;
  int columns = warp < job.stage_groups ? job.weights.columns - warp * group_weights : 0;
  await_inputs();

  load_inputs(warp);
#pragma unroll 1
  for (; steps > 0; --steps) {
    sync_block();
    if (columns > 0) {
      const std::byte* upper = shared_at(weights_at + slot + shift);
      float results[2][owned];
      gemv.multiply({{upper, upper + 8 * job.pitch}, shared_at(plan.codebook_at()), columns}, results);
#pragma unroll
      for (int i = 0; i < 2 * owned; ++i)
        shared_at<float>(sums_at + set)[i % owned * tile_rows + i / owned * 8] =
            results[i / owned][i % owned];
    }
    set ^= plan.set_bytes;
    slot += job.stage_bytes;
    if (slot == ring_bytes) slot = 0;
    if (whole_rows || steps == 1 || warp >= job.stage_groups) continue;
    first_group += job.stage_groups;
    if (first_group >= job.groups) first_group = 0;
    shift = first_group * group_bytes & 15;
    columns = job.weights.columns - (first_group + warp) * group_weights;
    load_inputs(first_group + warp);
  }
  sync_block();
}

template <int Batch>
__global__ void __launch_bounds__(resident_warps(Batch) / 2 * warp_size, 2)
    multiply_quantised(const __grid_constant__ gemv_plan plan) {
  const int2 found = job_of_block(plan.ends);
  const planned_gemv& job = plan.gemvs[found.x];
  // The shuffles tell the compiler that these values are uniform across the warp.
  const int warp = shuffle(static_cast<int>(threadIdx.x / warp_size), 0);
  if (warp >= plan.multipliers) return run_loader<Batch>(plan, job, found.y, warp - plan.multipliers);
  // Only the loader warps call `release_dependents`. A call here could let the next launch start before they
  // have waited for the experts' work list.
  sync_block();
  const int steps = shuffle(shared_at<block_header>(0)->steps, 0);
  if (steps == 0) return await_inputs();
  switch (job.weights.format) {
#define STRATA_CASE(name, id, count, bytes) \
  case weight_format::name:                 \
    return run_multiplier<formats::name, Batch>(plan, job, warp, steps);
    STRATA_QUANTISED_FORMATS(STRATA_CASE)
#undef STRATA_CASE
    default:
      __builtin_unreachable();
  }
}

template <int Batch>
void launch_gemvs(const stream& on, int blocks, std::size_t shared_bytes, const gemv_plan& plan) {
  launch(on, entry_point<multiply_quantised<Batch>>, blocks, (plan.multipliers + plan.loaders) * warp_size,
         shared_bytes, plan);
}

}  // namespace strata::detail::gpu::decode
