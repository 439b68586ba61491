// The routed experts of a decode step, in three launches: the GEMVs with the gate and up matrices, the
// quantisation of their GLU, and the GEMVs with the down matrices.

#include "device.hpp"
#include "gpu/decode/gemv.hpp"
#include "strata/backend/carver.hpp"
#include "strata/core/half.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {
namespace {

using decode::gemv;

constexpr int float_warps = 8;

/// GEMV for experts with F32, F16 or BF16 weights. A warp takes one weight row of one expert at a time, and
/// sums in the lane order that quant/arithmetic.hpp prescribes, so that the result equals the CPU's.
template <class Element>
__global__ void multiply_floats(gemv job) {
  release_dependents();
  await_inputs();
  const int rows = job.weights.rows, columns = job.weights.columns, tasks = job.experts.list->count * rows;
  for (int task = blockIdx.x * float_warps + threadIdx.x / warp_size; task < tasks;
       task += gridDim.x * float_warps) {
    const selection_group& group = job.experts.list->groups[task / rows];
    const int row = task % rows;
    const Element* weights = reinterpret_cast<const Element*>(group.weights + job.experts.offset) +
                             static_cast<std::size_t>(row) * columns;
    for (int i = 0; i < group.count; ++i) {
      const int selection = group.selections[i];
      const float* input =
          static_cast<const float*>(job.input) + selection / job.experts.selections_per_input * columns;
      float sum = 0;
#pragma unroll 8
      for (int column = lane_index(); column < columns; column += float_lanes)
        sum = fmaf(to_float(weights[column]), input[column], sum);
      sum = warp_sum(sum);
      if (lane_index() == 0) job.out[selection * rows + row] = sum;
    }
  }
}

void launch_floats(const stream& on, const gemv& job) {
  const auto kernel = job.weights.format == weight_format::f32   ? entry_point<multiply_floats<float>>
                      : job.weights.format == weight_format::f16 ? entry_point<multiply_floats<float16>>
                                                                 : entry_point<multiply_floats<bfloat16>>;
  launch(on, kernel, 6 * on.multiprocessors, float_warps * warp_size, 0, job);
}

/// The experts' intermediate buffers, which follow the layer's work list in device memory.
struct expert_scratch {
  float *gate, *up;
  std::byte *for_gate, *for_up, *for_down;  ///< The quantised inputs of the three matrices.

  expert_scratch(carver& room, const expert_shape& shape) {
    const int selections = max_decode_rows * shape.top_k;
    const auto floats = [&] { return room.take<float>(static_cast<std::size_t>(selections) * shape.inner); };
    const auto rounded = [&](int rows, int columns) {
      return room.take<std::byte>(decode::rounded_bytes(rows, columns));
    };
    gate = floats();
    up = floats();
    for_gate = rounded(max_decode_rows, shape.width);
    for_up = rounded(max_decode_rows, shape.width);
    for_down = rounded(selections, shape.inner);
    if (shape.up == shape.gate) for_up = for_gate;
  }
};

constexpr int sum_threads = 256;

/// Replaces a divided expert's first sums by the CPU's. Each thread takes four rows of its gate or up matrix.
__global__ void __launch_bounds__(sum_threads) take_host_sums(const group_list* list, const float* host_sums,
                                                              float* gate, float* up, int inner, int top_k) {
  release_dependents();
  await_inputs();
  const int row = 4 * static_cast<int>(blockIdx.x * sum_threads + threadIdx.x);
  for (const selection_group* group = list->groups; group < list->groups + list->count; ++group) {
    for (int i = 0; row < group->host_rows && i < group->count; ++i) {
      const int selection = group->selections[i];
      float* to = (row < inner ? gate + row : up + (row - inner)) + selection * inner;
      *reinterpret_cast<uint4*>(to) =
          load_fresh(reinterpret_cast<const uint4*>(host_sums + (selection / top_k * 2 * inner + row)));
    }
  }
}

expert_scratch scratch_of(const routed_layer& layer) {
  carver room(work_list_of(layer).scratch());
  return {room, layer.shape};
}

}  // namespace

std::size_t experts_scratch_bytes(const expert_shape& shape) { return measure<expert_scratch>(shape); }

void decode::round_for_experts(const window& rows, const routed_layer& layer, gemv_jobs& jobs) {
  const expert_shape& shape = layer.shape;
  const expert_scratch scratch = scratch_of(layer);
  const auto add = [&](weight_format format, std::byte* out) {
    if (is_quantised(format))
      jobs.roundings.push_back({layer.input, nullptr, rows.rows, shape.width, format, out});
  };
  add(shape.gate, scratch.for_gate);
  if (shape.up != shape.gate) add(shape.up, scratch.for_up);
}

void decode::run_experts(const stream& on, const window& rows, const experts_op& op, gemv_jobs inward,
                         gemv_jobs outward) {
  const routed_layer& layer = op.layer;
  const expert_shape& shape = layer.shape;
  const expert_scratch scratch = scratch_of(layer);
  const group_list* const list = &work_list_of(layer).present;
  const int selections = rows.rows * shape.top_k;
  // A quantised matrix is added to `jobs` to share their launch. A float matrix is launched at once.
  const auto add = [&](gemv_jobs& jobs, gemv job, const float* input) {
    if (is_quantised(job.weights.format)) return jobs.quantised.push_back(job);
    job.input = input;
    launch_floats(on, job);
  };

  add(inward,
      {{nullptr, shape.gate, shape.inner, shape.width},
       scratch.for_gate,
       scratch.gate,
       selections,
       {list, 0, shape.top_k}},
      layer.input);
  add(inward,
      {{nullptr, shape.up, shape.inner, shape.width},
       scratch.for_up,
       scratch.up,
       selections,
       {list, shape.up_offset(), shape.top_k}},
      layer.input);
  multiply(on, inward, list_state::changing);
  if (op.host_sums)
    launch(on, entry_point<take_host_sums>, ceil_div(2 * shape.inner, 4 * sum_threads), sum_threads, 0, list,
           op.host_sums, scratch.gate, scratch.up, shape.inner, shape.top_k);

  // This step also covers selections that are not in the work list. Nothing reads those results.
  if (is_quantised(shape.down)) {
    outward.roundings.push_back(
        {scratch.up, scratch.gate, selections, shape.inner, shape.down, scratch.for_down, gating::of(layer)});
  } else {
    apply_gates(on, gating::of(layer), scratch.gate, scratch.up, scratch.up, selections, shape.inner);
  }
  prepare(on, outward);
  add(outward,
      {{nullptr, shape.down, shape.width, shape.inner},
       scratch.for_down,
       layer.outputs,
       selections,
       {list, shape.down_offset()}},
      scratch.up);
  const bool waited = is_quantised(shape.gate) || is_quantised(shape.up);
  multiply(on, outward, waited ? list_state::settled : list_state::changing);
}

}  // namespace strata::detail::gpu
