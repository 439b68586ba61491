// The second launch of the decode hyper-connection: the activation, the GEMV with `up`, and the gated mean of
// the residual streams. A warp takes eight output columns of one stream, keeps their weights in registers,
// and goes through the window's tokens eight at a time.

#include "gpu/decode/hyper_connection.hpp"
#include "gpu/decode/split_floats.hpp"

namespace strata::detail::gpu::decode {
namespace {

/// The warps that a thread block has for each residual stream. Each takes eight columns.
constexpr int octets = 3;
constexpr int threads = most_streams * octets * warp_size;
constexpr int batch = 8;

/// The GEMV covers the low-rank dimension in steps of 32.
constexpr int steps = most_rank / 32;

/// `row_threads` threads activate one token's sums, four each, so a block does `rows_at_once` tokens at a
/// time.
constexpr int row_threads = 96, rows_at_once = threads / row_threads;
static_assert(4 * row_threads >= most_rank + most_streams);

struct up_shared {
  /// For each token, the input of `up` as MMA A fragments of four values. The rounding remainders (see
  /// split_floats.hpp) form the lower eight rows of the operand. The odd length avoids bank conflicts.
  uint4 hidden[batch][most_rank / 4 + 1];
  float2 gated[most_streams][batch][4 * octets];
};

STRATA_DEVICE float quick_sigmoid(float x) { return fast_reciprocal(1.0F + fast_exp(-x)); }

/// Adds four of a token's sums over the residual streams, and activates them. Those of `down` become the
/// input of `up`. Those of `inject` become `out_weights`, which only the first thread block writes.
template <class Half>
STRATA_DEVICE void activate(uint4& hidden, const hyper_connection_op& op, const stream_sums& in, int row,
                            int four) {
  const int streams = op.shape.count;
  float sums[4] = {};
#pragma unroll
  for (int s = 0; s < most_streams; ++s) {
    const float4 own = s < streams ? load4(in.sums + ((row * streams + s) * in.stride + 4 * four)) : float4{};
    sums[0] += own.x, sums[1] += own.y, sums[2] += own.z, sums[3] += own.w;
  }
  const float share = fast_reciprocal(static_cast<float>(streams));
  float gates[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) gates[i] = quick_sigmoid(sums[i] *= share);

  if (4 * four < op.shape.rank) {
    const uint2 low = split_gemv<Half>::split(sums[0] * gates[0], sums[1] * gates[1]);
    const uint2 high = split_gemv<Half>::split(sums[2] * gates[2], sums[3] * gates[3]);
    hidden = {low.x, low.y, high.x, high.y};
  } else if (blockIdx.x == 0) {
#pragma unroll
    for (int s = 0; s < most_streams; ++s)
      if (s < op.inject.rows) op.out_weights[row * streams + s] = 2 * gates[s];
  }
}

/// Multiplies by `up` and applies the sigmoid. The lanes of quad g supply the weights of the warp's column g,
/// and each receives the gates of two columns for token g.
template <class Half>
STRATA_DEVICE float2 gates_of(const uint4* hidden, const uint4 (&weights)[steps]) {
  float sums[4][4] = {};
#pragma unroll
  for (int i = 0; i < 2 * steps; ++i) {
    const uint4 input = hidden[i / 2 * 8 + lane_index() % 4 * 2 + i % 2];
    const uint4& own = weights[i / 2];
    split_gemv<Half>::add(sums[i % 4], {input.x, input.y, input.z, input.w},
                          {i % 2 == 0 ? own.x : own.z, i % 2 == 0 ? own.y : own.w});
  }
  const auto total = [&](int i) { return (sums[0][i] + sums[1][i]) + (sums[2][i] + sums[3][i]); };
  return {quick_sigmoid(total(0) + total(2)), quick_sigmoid(total(1) + total(3))};
}

/// The launch bounds are above the block size, to leave registers for an overlapping block of the first
/// launch.
template <class Half>
__global__ void __launch_bounds__(threads + 2 * warp_size, 2)
    hyper_up_kernel(hyper_connection_op op, int rows, stream_sums in) {
  STRATA_SHARED(room, up_shared);
  release_dependents();
  const int width = op.shape.width, rank = op.shape.rank, streams = op.shape.count, thread = threadIdx.x;
  const int stream_index = thread / warp_size / octets, octet = thread / warp_size % octets;
  const int quad = lane_index() / 4, t = lane_index() % 4;
  const int first_column = 8 * (blockIdx.x * octets + octet), column = first_column + 2 * t;
  const bool inside = first_column < width && stream_index < streams;

  uint4 weights[steps];
  const auto* stored =
      reinterpret_cast<const uint4*>(op.up.data) + (stream_index * width + first_column + quad) * (rank / 8);
#pragma unroll
  for (int step = 0; step < steps; ++step)
    weights[step] =
        split_gemv<Half>::weights(inside && 8 * (4 * step + t) < rank ? stored[4 * step + t] : uint4{});
  const float2 gain =
      inside ? *reinterpret_cast<const float2*>(op.gain + stream_index * width + column) : float2{};
  const int four = thread % row_threads;
  if (4 * four >= rank && 4 * four < most_rank) {
    for (int i = thread / row_threads; i < batch; i += rows_at_once) room.hidden[i][four] = {};
  }
  await_inputs();

#pragma unroll 1
  for (int first = batch * blockIdx.y; first < rows; first += batch * gridDim.y) {
    const int row = first + quad, cell = row * streams + stream_index;
    const bool owner = inside && row < rows;
    const float2 x =
        owner ? *reinterpret_cast<const float2*>(op.residual + (cell * width + column)) : float2{};
    const float inverse_rms = owner ? in.inverse_rms[cell] : 0.0F;
    if (4 * four < in.stride) {
#pragma unroll 1
      for (int i = thread / row_threads; i < min(batch, rows - first); i += rows_at_once)
        activate<Half>(room.hidden[i][four], op, in, first + i, four);
    }
    sync_block();

    const float2 gates = gates_of<Half>(room.hidden[min(quad, rows - first - 1)], weights);
    room.gated[stream_index][quad][4 * octet + t] = {gates.x * (x.x * inverse_rms * gain.x),
                                                     gates.y * (x.y * inverse_rms * gain.y)};
    sync_block();

    if (!owner || stream_index != 0) continue;
    float2 sum{};
#pragma unroll
    for (const auto& of_stream : room.gated) {
      const float2 part = of_stream[quad][4 * octet + t];
      sum = {sum.x + part.x, sum.y + part.y};
    }
    const float share = fast_reciprocal(static_cast<float>(streams));
    *reinterpret_cast<float2*>(op.out + (row * width + column)) = {sum.x * share, sum.y * share};
  }
}

}  // namespace

void hyper_connection_up(const stream& on, int rows, const hyper_connection_op& op, const stream_sums& in) {
  launch(on,
         op.up.format == weight_format::bf16 ? entry_point<hyper_up_kernel<bfloat16>>
                                             : entry_point<hyper_up_kernel<float16>>,
         dim3(ceil_div(op.shape.width, 8 * octets), rows > batch ? 2 : 1), threads, 0, op, rows, in);
}

}  // namespace strata::detail::gpu::decode
