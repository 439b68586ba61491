#pragma once

// Rounds the inputs of a quantised slice into shared memory: group after group, and the batch within each.

#include "gpu/decode/plan.hpp"

namespace strata::detail::gpu::decode {

/// Leaves swiglu(gate, input) at the start of shared memory.
template <class Meanwhile>
STRATA_DEVICE void gate_inputs(const product_list& list, const int (&offsets)[batch_capacity], int inputs,
                               Meanwhile meanwhile) {
  const int column = 2 * threadIdx.x;
  float2 gates[batch_capacity] = {}, values[batch_capacity] = {};
#pragma unroll
  for (int r = 0; r < batch_capacity; ++r) {
    if (r >= inputs || column >= list.columns) continue;
    gates[r] = *reinterpret_cast<const float2*>(list.gate + (offsets[r] + column));
    values[r] = *reinterpret_cast<const float2*>(list.input + (offsets[r] + column));
  }
  meanwhile();
#pragma unroll
  for (int r = 0; r < batch_capacity; ++r) {
    if (r >= inputs || column >= list.columns) break;
    *shared_at<float2>(sizeof(float) * (r * list.columns + column)) = {swiglu(gates[r].x, values[r].x),
                                                                       swiglu(gates[r].y, values[r].y)};
  }
  sync_block();
}

/// Each warp takes some groups. All threads call `meanwhile()` once, just after their first loads, which
/// would otherwise queue behind the copies that it starts.
template <class Meanwhile>
STRATA_DEVICE void round_inputs(const product_plan& plan, const scheme& kind, const slice& part,
                                Meanwhile meanwhile) {
  static_assert(most_gated_columns <= 2 * product_threads);
  const product_list& list = plan.list;
  int offsets[batch_capacity];
#pragma unroll
  for (int r = 0; r < batch_capacity; ++r)
    offsets[r] = plan.by_picks.divide(part.output_row(r)) * list.columns;
  const float* input = list.input;
  if (list.gate) {
    gate_inputs(list, offsets, part.inputs, meanwhile);
    input = shared_at<float>(0);
#pragma unroll
    for (int r = 0; r < batch_capacity; ++r) offsets[r] = r * list.columns;
  }
  const int warp = warp_index();
  if (warp >= plan.groups && !list.gate) meanwhile();
#pragma unroll 1
  for (int group = warp; group < plan.groups; group += product_warps) {
    const int column = group * group_weights;
    group_rounder rounder(kind, part.inputs);
    rounder.load([&](int r) { return input + (offsets[r] + column); }, list.columns - column);
    if (group == warp && !list.gate) meanwhile();
    rounder.store(shared_at<activation_group>(plan.inputs_at) + group * plan.batch_rows);
  }
}

}  // namespace strata::detail::gpu::decode
