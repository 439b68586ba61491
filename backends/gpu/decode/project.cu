// Projections in a decode window.

#include "gpu/decode/lane_products.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int gating_threads = 256;

__global__ void apply_gate(const float* gate, const float* values, float* out, int count) {
  release_dependents();
  await_inputs();
  const int index = blockIdx.x * gating_threads + threadIdx.x;
  if (index < count) out[index] = swiglu(gate[index], values[index]);
}

}  // namespace

void project_decode(const stream& on, const window& rows, const project_op& op) {
  decode::product_list list{{}, 0, 0, op.input, op.gate};
  bool any_float = false;
  for (int i = 0; i < op.count; ++i) {
    const matrix& weights = op.targets[i].weights;
    if (weights.rows == 0) continue;
    decode::product& added = list.products[list.count++];
    added.weights = weights.data;
    added.format = weights.format;
    added.rows = weights.rows;
    added.out = op.targets[i].out;
    list.columns = weights.columns;
    any_float |= !is_quantised(weights.format);
  }

  if (op.gate && list.count == 1 && rows.rows <= max_decode_rows &&
      list.columns <= decode::most_gated_columns) {
    const decode::product& only = list.products[0];
    const decode::lane_product down{only.format, only.rows, list.columns, op.input, only.out};
    if (decode::gated_by_lanes(on, down, rows.rows, only.weights, op.gate)) return;
  }

  if (op.gate && (any_float || list.columns > decode::most_gated_columns)) {
    const int count = rows.rows * list.columns;
    auto* const gated = reinterpret_cast<float*>(rows.workspace);
    launch(on, apply_gate, ceil_div(count, gating_threads), gating_threads, 0, op.gate, op.input, gated,
           count);
    list.input = gated;
    list.gate = nullptr;
  }
  decode::multiply_dense(on, rows.rows, list);
}

std::size_t project_decode_workspace(const model_shape& shape, pass /*kind*/, int rows, int /*context*/) {
  return aligned(sizeof(float) * rows * shape.widest_input);
}

}  // namespace strata::detail::gpu
