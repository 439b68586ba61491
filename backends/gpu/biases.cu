// Applies a projection's scales and biases to its outputs. It is a launch of its own, so that the matmul
// kernels, which are short of registers, are the same with and without them.

#include "device.hpp"
#include "gpu/kernels.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int threads = 256;

/// Thread block (x, y, z) takes token x and a run of the outputs of target z.
__global__ void __launch_bounds__(threads) biases_kernel(const __grid_constant__ project_op op) {
  release_dependents();
  const projection& target = op.targets[blockIdx.z];
  const int index = static_cast<int>(blockIdx.y * threads + threadIdx.x);
  const bool wanted = (target.bias || target.weights.scale != 1) && index < target.weights.rows;
  const float bias = wanted && target.bias ? target.bias[index] : 0;
  await_inputs();
  if (!wanted) return;
  float& out = target.out[std::size_t{blockIdx.x} * target.weights.rows + index];
  out *= target.weights.scale;
  if (target.bias) out = (target.sigmoid ? sigmoid(out) : out) + bias;
}

}  // namespace

void add_biases(const stream& on, const window& rows, const project_op& op) {
  int longest = 0;
  for (int t = 0; t < op.count; ++t) longest = max(longest, op.targets[t].weights.rows);
  launch(on, entry_point<biases_kernel>, dim3(rows.rows, ceil_div(longest, threads), op.count), threads, 0,
         op);
}

}  // namespace strata::detail::gpu
