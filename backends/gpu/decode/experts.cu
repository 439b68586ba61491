// Experts in a decode window: one launch for their gate and up matrices, and one for their down matrices.

#include "gpu/decode/lane_products.hpp"
#include "strata/core/half.hpp"

namespace strata::detail::gpu {
namespace {

using decode::expert_source;
using decode::product;
using decode::product_list;

constexpr int float_warps = 8;
constexpr int gating_threads = 1024;

/// A warp takes a row, and its lanes are those of quant/arithmetic.hpp.
template <class Element>
__global__ void multiply_floats(product matrix, const float* input, int columns, expert_source source) {
  release_dependents();
  await_inputs();
  const int tasks = source.list->count * matrix.rows;
  for (int task = blockIdx.x * float_warps + threadIdx.x / warp_size; task < tasks;
       task += gridDim.x * float_warps) {
    const pick_group& group = source.list->groups[task / matrix.rows];
    const int row = task % matrix.rows;
    const Element* weights = reinterpret_cast<const Element*>(group.weights + matrix.offset) +
                             static_cast<std::size_t>(row) * columns;
    for (int i = 0; i < group.count; ++i) {
      const int pick = group.picks[i], at = pick / source.picks_per_input * columns;
      float sum = 0;
#pragma unroll 8
      for (int column = lane_index(); column < columns; column += float_lanes)
        sum = fmaf(to_float(weights[column]), input[at + column], sum);
      sum = warp_sum(sum);
      if (lane_index() == 0) matrix.out[pick * matrix.rows + row] = sum;
    }
  }
}

/// Replaces the listed picks' `up` by swiglu(gate, up). A block takes a group.
__global__ void apply_gates(const float* gate, float* up, int inner, const group_list* list) {
  release_dependents();
  await_inputs();
  const pick_group& group = list->groups[blockIdx.x];
  for (int i = threadIdx.x; i < group.count * inner; i += blockDim.x) {
    const int at = group.picks[i / inner] * inner + i % inner;
    up[at] = swiglu(gate[at], up[at]);
  }
}

/// Quantised matrices join the list. Float ones run at once.
void add_matrix(const stream& on, product_list& list, const expert_source& source, weight_format format,
                std::size_t offset, int rows, float* out) {
  product matrix{};
  matrix.offset = offset;
  matrix.format = format;
  matrix.rows = rows;
  matrix.out = out;
  if (is_quantised(format)) {
    list.products[list.count++] = matrix;
    return;
  }
  const auto kernel = format == weight_format::f32   ? multiply_floats<float>
                      : format == weight_format::f16 ? multiply_floats<float16>
                                                     : multiply_floats<bfloat16>;
  launch(on, kernel, 6 * on.multiprocessors, float_warps * warp_size, 0, matrix, list.input, list.columns,
         source);
}

std::size_t inner_bytes(const expert_shape& shape) {
  return aligned(sizeof(float) * max_decode_rows * shape.picks * shape.inner);
}

}  // namespace

std::size_t experts_scratch_bytes(const expert_shape& shape) { return 2 * inner_bytes(shape); }

void run(const stream& on, const window& rows, const experts_op& op) {
  const expert_shape& shape = op.layer.shape;
  decode_ledger& ledger = ledger_of(op.layer);
  auto* const gate = reinterpret_cast<float*>(ledger.scratch());
  auto* const up = reinterpret_cast<float*>(ledger.scratch() + inner_bytes(shape));
  const group_list* const groups = &ledger.present;
  const int picks = rows.rows * shape.picks;

  const expert_source by_row{groups, shape.picks, picks};
  // By lanes, `up` gets the swiglu at once.
  const decode::lane_product pair{shape.gate, shape.inner, shape.width, op.layer.input, up};
  const bool gated = shape.gate == shape.up && decode::inward_by_lanes(on, pair, by_row, shape.up_offset());
  if (!gated) {
    product_list inward{{}, 0, shape.width, op.layer.input, nullptr};
    add_matrix(on, inward, by_row, shape.gate, 0, shape.inner, gate);
    add_matrix(on, inward, by_row, shape.up, shape.up_offset(), shape.inner, up);
    decode::multiply_experts(on, rows.rows, inward, by_row);
  }

  const expert_source by_pick{groups, 1, picks};
  const decode::lane_product down{shape.down, shape.width, shape.inner, up, op.layer.outputs};
  if (gated && decode::outward_by_lanes(on, down, by_pick, shape.down_offset())) return;
  product_list outward{{}, 0, shape.inner, up, gated ? nullptr : gate};
  if (!gated && (!is_quantised(shape.down) || shape.inner > decode::most_gated_columns)) {
    launch(on, apply_gates, picks, gating_threads, 0, gate, up, shape.inner, groups);
    outward.gate = nullptr;
  }
  add_matrix(on, outward, by_pick, shape.down, shape.down_offset(), shape.width, op.layer.outputs);
  decode::multiply_experts(on, rows.rows, outward, by_pick);
}

}  // namespace strata::detail::gpu
