// Dense projections in decode: turns a `project_op` into GEMV jobs, and launches them.

#include <algorithm>

#include "gpu/decode/floats.hpp"
#include "gpu/decode/gemv.hpp"
#include "gpu/gating.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int gating_threads = 256;

__global__ void apply_gate(gating how, const float* gate, const float* values, float* out, int columns) {
  release_dependents();
  await_inputs();
  const int row = blockIdx.x, column = 4 * (blockIdx.y * gating_threads + threadIdx.x),
            at = row * columns + column;
  if (column >= columns) return;
  *reinterpret_cast<float4*>(out + at) =
      gated<true>(how, row, column, columns, decode::load4(gate + at), decode::load4(values + at));
}

std::size_t float_bytes(int rows, int columns) { return aligned(sizeof(float) * rows * columns); }

}  // namespace

void decode::apply_gates(const stream& on, const gating& how, const float* gate, const float* values,
                         float* out, int rows, int columns) {
  launch(on, entry_point<apply_gate>, dim3(rows, ceil_div(columns, 4 * gating_threads)), gating_threads, 0,
         how, gate, values, out, columns);
}

decode::gemv_jobs decode::jobs_of(const window& rows, const project_op& op) {
  gemv_jobs jobs;
  for (int i = 0; i < op.count; ++i) {
    const matrix& weights = op.targets[i].weights;
    if (weights.rows == 0 || rows.rows == 0) continue;
    if (!is_quantised(weights.format)) {
      jobs.floats.push_back({weights, op.input, op.targets[i].out, rows.rows});
      continue;
    }
    std::size_t index = 0;
    while (index < jobs.roundings.size() && jobs.roundings[index].format != weights.format) ++index;
    std::byte* const rounded = rows.workspace + index * rounded_bytes(rows.rows, weights.columns);
    if (index == jobs.roundings.size())
      jobs.roundings.push_back(
          {op.input, op.gate, rows.rows, weights.columns, weights.format, rounded, {op.activation}});
    jobs.quantised.push_back({weights, rounded, op.targets[i].out, rows.rows});
  }
  return jobs;
}

void project_decode(const stream& on, const window& rows, const project_op& op) {
  decode::gemv_jobs jobs = decode::jobs_of(rows, op);
  if (op.gate && !jobs.floats.empty()) {
    const int columns = jobs.floats[0].weights.columns;
    auto* const joined = reinterpret_cast<float*>(
        rows.workspace + jobs.roundings.size() * decode::rounded_bytes(rows.rows, columns));
    decode::apply_gates(on, {op.activation}, op.gate, op.input, joined, rows.rows, columns);
    for (decode::gemv& job : jobs.floats) job.input = joined;
  }
  decode::prepare(on, jobs);
  decode::multiply(on, jobs);
}

std::size_t decode::projection_bytes(int rows, int columns) {
  return max_projections * rounded_bytes(rows, columns) + float_bytes(rows, columns);
}

std::size_t project_decode_workspace(const model_shape& shape, pass /*kind*/, int rows, int /*context*/) {
  return decode::projection_bytes(rows, shape.widest_input);
}

}  // namespace strata::detail::gpu
