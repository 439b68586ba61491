// Projections in a decode window.

#include "gpu/decode/products.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int gating_threads = 128;

__global__ void apply_gate(const float4* gate, const float4* values, float4* out, int fours) {
  release_dependents();
  await_inputs();
  const int index = blockIdx.x * gating_threads + threadIdx.x;
  if (index < fours) out[index] = decode::gated(gate[index], values[index]);
}

}  // namespace

void project_decode(const stream& on, const window& rows, const project_op& op) {
  decode::product_list list{};
  list.input = op.input;
  list.gate = op.gate;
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

  window rest = rows;
  if (op.gate && (any_float || rows.rows * list.columns > decode::most_gated_values)) {
    const int fours = rows.rows * list.columns / 4;
    launch(on, apply_gate, ceil_div(fours, gating_threads), gating_threads, 0,
           reinterpret_cast<const float4*>(op.gate), reinterpret_cast<const float4*>(op.input),
           reinterpret_cast<float4*>(rows.workspace), fours);
    list.input = reinterpret_cast<const float*>(rows.workspace);
    list.gate = nullptr;
    rest.workspace += aligned(fours * sizeof(float4));
    rest.workspace_size -= aligned(fours * sizeof(float4));
  }
  decode::multiply_dense(on, rest, list);
}

std::size_t project_decode_workspace(const model_shape& shape, pass kind, int rows, int /*context*/) {
  if (kind != pass::decode) return 0;
  const std::size_t values = static_cast<std::size_t>(rows) * shape.widest_input;
  return aligned(values * sizeof(float)) + decode::dense_workspace(values);
}

}  // namespace strata::detail::gpu
