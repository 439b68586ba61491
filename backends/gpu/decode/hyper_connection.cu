// The hyper-connection in decode: chooses between the two fused kernels (see hyper_connection.hpp) and the
// generic path here, which takes any weight format: norm, projection, activation, projection, blend.

#include <algorithm>

#include "gpu/decode/gemv.hpp"
#include "gpu/decode/hyper_connection.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int threads = 256;

/// RMS norm. A thread block takes one residual stream of one token.
__global__ void norm_streams(hyper_connection_op op, float* normed) {
  STRATA_SHARED(totals, float[threads / warp_size]);
  release_dependents();
  await_inputs();
  const int width = op.shape.width, stream_index = blockIdx.x, row = blockIdx.y;
  const int at = row * op.shape.total() + stream_index * width;
  float squares = 0;
  for (int i = threadIdx.x; i < width; i += threads)
    squares = fmaf(op.residual[at + i], op.residual[at + i], squares);
  squares = warp_sum(squares);
  if (lane_index() == 0) totals[threadIdx.x / warp_size] = squares;
  sync_block();
  squares = 0;
  for (const float total : totals) squares += total;
  const float inverse_rms = rsqrtf(squares / width + op.shape.epsilon);
  for (int i = threadIdx.x; i < width; i += threads)
    normed[at + i] = op.residual[at + i] * inverse_rms * op.gain[stream_index * width + i];
}

/// Applies SiLU to the outputs of `down`, and 2 * sigmoid to those of `inject`, in place. A block takes a
/// token.
__global__ void activate(hyper_connection_op op, float* hidden) {
  release_dependents();
  await_inputs();
  const int row = blockIdx.x, streams = op.shape.count;
  for (int i = threadIdx.x; i < op.shape.rank; i += threads) {
    float& value = hidden[row * op.shape.rank + i];
    value = silu(value / streams);
  }
  for (int i = threadIdx.x; i < op.inject.rows; i += threads) {
    float& value = op.out_weights[row * streams + i];
    value = 2 * sigmoid(value / streams);
  }
}

__global__ void blend_streams(hyper_connection_op op, const float* normed, const float* gates) {
  release_dependents();
  await_inputs();
  const int width = op.shape.width, column = blockIdx.x * threads + threadIdx.x, row = blockIdx.y;
  if (column >= width) return;
  float sum = 0;
  for (int s = 0; s < op.shape.count; ++s) {
    const int at = row * op.shape.total() + s * width + column;
    sum = fmaf(sigmoid(gates[at]), normed[at], sum);
  }
  op.out[row * width + column] = sum / op.shape.count;
}

std::size_t row_bytes(int rows, int width) { return aligned(sizeof(float) * rows * width); }

/// Takes `width` floats for each token from the start of a window's workspace, and shrinks the workspace.
float* carve(window& from, int width) {
  auto* const taken = reinterpret_cast<float*>(from.workspace);
  from.workspace += row_bytes(from.rows, width);
  from.workspace_size -= row_bytes(from.rows, width);
  return taken;
}

bool takes_two_launches(const stream& on, const hyper_connection_op& op) {
  const weight_format format = op.down.format;
  const stream_shape& shape = op.shape;
  const bool is_q8 = format == weight_format::q8_0;
  return (format == weight_format::bf16 || format == weight_format::f16 || is_q8) && op.up.format == format &&
         (op.inject.rows == 0 || op.inject.format == format ||
          (is_q8 && op.inject.format == weight_format::f32)) &&
         shape.count <= decode::most_streams && shape.rank <= decode::most_rank && shape.width % 8 == 0 &&
         shape.width <= decode::most_stream_width &&
         decode::down_shared_bytes(shape.width) <= on.max_shared_bytes;
}

int sums_stride(const stream_shape& shape) { return round_up(shape.rank + shape.count, 4); }

void run_in_two_launches(const stream& on, const window& rows, const hyper_connection_op& op) {
  auto* const room = reinterpret_cast<float*>(rows.workspace);
  const int stride = sums_stride(op.shape);
  const decode::stream_sums sums{room, room + rows.rows * op.shape.count * stride, stride};
  decode::hyper_connection_down(on, rows.rows, op, sums);
  decode::hyper_connection_up(on, rows.rows, op, sums);
}

}  // namespace

void hyper_connection_decode(const stream& on, const window& rows, const hyper_connection_op& op) {
  if (takes_two_launches(on, op)) return run_in_two_launches(on, rows, op);
  const stream_shape& shape = op.shape;
  window rest = rows;
  float* const normed = carve(rest, shape.total());
  float* const gates = carve(rest, shape.total());
  float* const hidden = carve(rest, shape.rank);

  launch(on, entry_point<norm_streams>, dim3(shape.count, rows.rows), threads, 0, op, normed);
  project_decode(on, rest, {normed, nullptr, 2, {{op.down, hidden}, {op.inject, op.out_weights}}});
  launch(on, entry_point<activate>, rows.rows, threads, 0, op, hidden);
  project_decode(on, rest, {hidden, nullptr, 1, {{op.up, gates}}});
  launch(on, entry_point<blend_streams>, dim3(ceil_div(shape.width, threads), rows.rows), threads, 0, op,
         normed, gates);
}

std::size_t hyper_connection_decode_workspace(const model_shape& shape, pass kind, int rows,
                                              int /*context*/) {
  const stream_shape& streams = shape.streams;
  if (kind != pass::decode || streams.rank == 0) return 0;
  const std::size_t stepwise = 2 * row_bytes(rows, streams.total()) + row_bytes(rows, streams.rank) +
                               decode::projection_bytes(rows, std::max(streams.total(), streams.rank));
  return std::max(stepwise, row_bytes(rows, streams.count * (sums_stride(streams) + 1)));
}

}  // namespace strata::detail::gpu
