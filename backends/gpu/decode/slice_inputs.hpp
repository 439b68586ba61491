#pragma once

// Brings the rounded inputs of a quantised slice into shared memory.

#include "gpu/decode/plan.hpp"

namespace strata::detail::gpu::decode {

template <class T = std::byte>
STRATA_DEVICE T* shared_at(int offset) {
  return reinterpret_cast<T*>(dynamic_shared<std::byte>() + offset);
}

/// The block starts a copy of whole units of 16 bytes.
STRATA_DEVICE void start_copy(std::byte* shared, const void* global, int bytes) {
#pragma unroll 1
  for (int at = static_cast<int>(threadIdx.x) * 16; at < bytes; at += product_threads * 16)
    copy_async16(shared + at, static_cast<const std::byte*>(global) + at);
  commit_copies();
}

/// A thread has so many loads of input in flight.
inline constexpr int input_depth = 3;

STRATA_DEVICE int input_offset(const product_plan& plan, const slice& part, int input) {
  return plan.by_picks.divide(part.output_row(input)) * plan.list.columns;
}

/// Leaves swiglu(gate, input) where the partial sums will be, with each row in whole groups.
STRATA_DEVICE void gate_inputs(const product_plan& plan, const slice& part) {
  const int count = part.inputs * plan.groups * group_words;
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += input_depth * product_threads) {
    float4 gates[input_depth], values[input_depth];
    bool inside[input_depth];
#pragma unroll
    for (int step = 0; step < input_depth; ++step) {
      const int index = first + step * product_threads;
      const int input = min(plan.by_groups.divide(index / group_words), part.inputs - 1);
      const int column = 4 * (index - input * plan.groups * group_words);
      inside[step] = column < plan.list.columns;
      const int at = input_offset(plan, part, input) + (inside[step] ? column : 0);
      gates[step] = *reinterpret_cast<const float4*>(plan.list.gate + at);
      values[step] = *reinterpret_cast<const float4*>(plan.list.input + at);
    }
#pragma unroll
    for (int step = 0; step < input_depth; ++step) {
      if (inside[step])
        shared_at<float4>(plan.partials_at)[first + step * product_threads] =
            gated(gates[step], values[step]);
    }
  }
  sync_block();
}

STRATA_DEVICE void round_inputs(const product_plan& plan, const scheme& kind, const slice& part) {
  constexpr int at_once = product_threads / rounding_lanes;
  const int count = part.inputs * plan.groups, half = lane_index() / rounding_lanes;
#pragma unroll 1
  for (int first = static_cast<int>(threadIdx.x) / warp_size * 2; first < count;
       first += input_depth * at_once) {
    lane_share shares[input_depth];
#pragma unroll
    for (int step = 0; step < input_depth; ++step) {
      const int index = first + step * at_once + half;
      const int input = min(plan.by_groups.divide(index), part.inputs - 1);
      const int column = (index - input * plan.groups) * group_weights;
      const float* from = plan.list.gate ? shared_at<float>(plan.partials_at) + index * group_weights
                                         : plan.list.input + input_offset(plan, part, input) + column;
      shares[step].load(from, plan.list.columns - column, kind);
    }
#pragma unroll
    for (int step = 0; step < input_depth; ++step) {
      const int pair = first + step * at_once;
      if (pair < count)
        shares[step].round_into(shared_at<activation_group>(plan.inputs_at)[pair + half], kind,
                                pair + half < count);
    }
  }
}

/// They are there once the block has awaited its copies and met.
STRATA_DEVICE void take_inputs(const product_plan& plan, const product& matrix, const slice& part) {
  if (matrix.rounded) {
    return start_copy(shared_at(plan.inputs_at), matrix.rounded + part.first_input * plan.groups,
                      part.inputs * plan.groups * sizeof(activation_group));
  }
  if (plan.list.gate) gate_inputs(plan, part);
  round_inputs(plan, matrix.kind, part);
}

}  // namespace strata::detail::gpu::decode
