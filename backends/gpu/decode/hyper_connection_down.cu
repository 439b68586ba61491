// The first launch of the decode hyper-connection: the GEMV with `down` and `inject`. A thread block takes
// ten weight rows over one residual stream's columns, and a warp takes 256 of those columns. The weights are
// loaded once and stay on chip. Tokens go four at a time, and each lane converts eight columns of each.

#include "gpu/decode/hyper_connection.hpp"
#include "gpu/decode/split_floats.hpp"

namespace strata::detail::gpu::decode {
namespace {

constexpr int down_rows = 10;
constexpr int batch = 4;
constexpr int block_inputs = 16;
constexpr int most_warps = most_stream_width / 8 / warp_size;

/// A warp covers its 256 columns in steps of 32.
constexpr int steps = 8;

/// A warp's shared memory.
struct warp_shared {
  /// Each input's rounded values and its remainders (see split_floats.hpp), as MMA fragments: the middle two
  /// words of each four are swapped. The padding avoids bank conflicts.
  uint4 parts[2 * batch][warp_size + 4];
  uint4 last_rows[down_rows - 8][warp_size + 4];
  float sums[block_inputs][down_rows];
  float squares[block_inputs];
};

/// A warp's weights, as the B operand of the MMAs. Quad g keeps row g in registers, and the last two of the
/// ten rows are in shared memory.
template <class Half>
class down_weights {
 public:
  STRATA_DEVICE down_weights(const hyper_connection_op& op, warp_shared& room) {
#pragma unroll
    for (int step = 0; step < steps; ++step)
      own_[step] = load(op, lane_index() / 4, 4 * step + lane_index() % 4);
#pragma unroll
    for (int row = 8; row < down_rows; ++row)
      room.last_rows[row - 8][lane_index()] = load(op, row, lane_index());
  }

  /// Returns, in lane t of quad g, the dot products of input g / 2 with rows 2t and 2t + 1 (x, y), and with
  /// the last two rows (z, w). A lane's eight input values fill both the upper and the lower rows of the A
  /// operand, so each step takes two MMAs and keeps half of each result.
  STRATA_DEVICE float4 multiply(const warp_shared& room) const {
    const int quad = lane_index() / 4;
    float sums[4][4] = {};
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const int at = 4 * step + lane_index() % 4;
      const uint4 input = room.parts[quad][at], own = own_[step], last = room.last_rows[quad % 2][at];
      const std::uint32_t values[] = {input.x, input.y, input.z, input.w};
      split_gemv<Half>::add(sums[0], values, {own.x, own.y});
      split_gemv<Half>::add(sums[1], values, {own.z, own.w});
      split_gemv<Half>::add(sums[2], values, {last.x, last.y});
      split_gemv<Half>::add(sums[3], values, {last.z, last.w});
    }
    const auto total = [&](int rows, int i) {
      const float part = sums[2 * rows][i] + sums[2 * rows + 1][2 + i];
      return part + shuffle_xor(part, 4);
    };
    return {total(0, 0), total(0, 1), total(1, 0), total(1, 1)};
  }

 private:
  STRATA_DEVICE static uint4 load(const hyper_connection_op& op, int row, int octet) {
    const int column = 8 * (static_cast<int>(threadIdx.x) - lane_index() + octet);
    const int index = static_cast<int>(blockIdx.x) * down_rows + row, injected = index - op.shape.rank;
    if (column >= op.shape.width || injected >= op.inject.rows) return {};
    const auto* from = reinterpret_cast<const uint4*>(injected < 0 ? op.down.data : op.inject.data);
    const int at =
        (injected < 0 ? index : injected) * op.shape.total() + blockIdx.y * op.shape.width + column;
    return split_gemv<Half>::weights(from[at / 8]);
  }

  uint4 own_[steps];
};

/// Multiplies an input by the norm's gains, and writes its rounded values and remainders to shared memory.
/// For fp16 MMAs it is first scaled into fp16's range. Returns the factor that undoes the scaling.
template <class Half>
STRATA_DEVICE float stage_input(warp_shared& room, int input, const float4 (&x)[2],
                                const float4 (&gains)[2]) {
  float values[] = {x[0].x * gains[0].x, x[0].y * gains[0].y, x[0].z * gains[0].z, x[0].w * gains[0].w,
                    x[1].x * gains[1].x, x[1].y * gains[1].y, x[1].z * gains[1].z, x[1].w * gains[1].w};
  float largest = 1;
  if (!split_gemv<Half>::in_bf16()) {
    largest = 1e-30F;
#pragma unroll
    for (const float value : values) largest = fmaxf(largest, fabsf(value));
    largest = warp_max(largest);
#pragma unroll
    for (float& value : values) value *= fast_reciprocal(largest);
  }
  uint2 pairs[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) pairs[i] = split_gemv<Half>::split(values[2 * i], values[2 * i + 1]);
  room.parts[2 * input][lane_index()] = {pairs[0].x, pairs[2].x, pairs[1].x, pairs[3].x};
  room.parts[2 * input + 1][lane_index()] = {pairs[0].y, pairs[2].y, pairs[1].y, pairs[3].y};
  return largest;
}

/// Adds the warps' partial sums, applies the RMS norm's factor, and writes the block's results.
STRATA_DEVICE void store_sums(const hyper_connection_op& op, int first_row, int inputs,
                              const stream_sums& out) {
  const warp_shared* rooms = dynamic_shared<warp_shared>();
#pragma unroll 1
  for (int task = static_cast<int>(threadIdx.x); task < inputs * down_rows;
       task += static_cast<int>(blockDim.x)) {
    const int input = task / down_rows, row = task % down_rows, index = blockIdx.x * down_rows + row;
    float sum = 0, squares = 0;
#pragma unroll
    for (int warp = 0; warp < most_warps; ++warp) {
      if (warp * warp_size >= static_cast<int>(blockDim.x)) continue;
      sum += rooms[warp].sums[input][row];
      squares += rooms[warp].squares[input];
    }
    const float inverse_rms =
        rsqrtf(squares * fast_reciprocal(static_cast<float>(op.shape.width)) + op.shape.epsilon);
    const int at = (first_row + input) * op.shape.count + blockIdx.y;
    if (index < out.stride) out.sums[at * out.stride + index] = sum * inverse_rms;
    if (index == 0) out.inverse_rms[at] = inverse_rms;
  }
}

template <class Half>
__global__ void __launch_bounds__(most_warps* warp_size, 2)
    hyper_down_kernel(hyper_connection_op op, int rows, int each, stream_sums out) {
  release_dependents();
  warp_shared& room = dynamic_shared<warp_shared>()[threadIdx.x / warp_size];
  const down_weights<Half> weights(op, room);
  const bool inside = 8 * static_cast<int>(threadIdx.x) < op.shape.width;
  const int column = inside ? 8 * static_cast<int>(threadIdx.x) : 0, quad = lane_index() / 4,
            t = lane_index() % 4;
  const float* gain = op.gain + (blockIdx.y * op.shape.width + column);
  const int first_row = static_cast<int>(blockIdx.z) * each, inputs = min(each, rows - first_row);
  const float4 gains[2] = {load4(gain), load4(gain + 4)};
  await_inputs();

#pragma unroll 1
  for (int first = 0; first < inputs; first += batch) {
    const float* from =
        op.residual + ((first_row + first) * op.shape.total() + blockIdx.y * op.shape.width + column);
    float4 values[batch][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * batch; ++i)
      if (first + i / 2 < inputs)
        values[i / 2][i % 2] = load4(from + (i / 2 * op.shape.total() + 4 * (i % 2)));
    float squares[batch] = {}, own_scale = 1;
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i >= inputs) break;
      const float4(&x)[2] = values[i];
      if (inside) squares[i] = add_dot4(x[0], x[0], 0) + add_dot4(x[1], x[1], 0);
      const float undoing = stage_input<Half>(room, i, x, gains);
      if (i == quad / 2) own_scale = undoing;
    }
    sync_warp();
    store_warp_sums(squares, room.squares + first);
    const float4 sums = weights.multiply(room);
    float(&to)[down_rows] = room.sums[first + quad / 2];
    if (quad % 2 == 0) *reinterpret_cast<float2*>(to + 2 * t) = {sums.x * own_scale, sums.y * own_scale};
    if (quad % 2 == 0 && t == 0)
      *reinterpret_cast<float2*>(to + 8) = {sums.z * own_scale, sums.w * own_scale};
    sync_warp();
  }
  sync_block();
  store_sums(op, first_row, inputs, out);
}

}  // namespace

std::size_t down_shared_bytes(int width) { return ceil_div(width / 8, warp_size) * sizeof(warp_shared); }

void hyper_connection_down(const stream& on, int rows, const hyper_connection_op& op,
                           const stream_sums& out) {
  const int warps = ceil_div(op.shape.width / 8, warp_size);
  // A window of more than eight tokens is split between thread blocks, two of which fit on a multiprocessor.
  const int each = rows <= 2 * batch ? rows : min(round_up(ceil_div(rows, 2), batch), block_inputs);
  launch(on,
         op.down.format == weight_format::bf16 ? entry_point<hyper_down_kernel<bfloat16>>
                                               : entry_point<hyper_down_kernel<float16>>,
         dim3(ceil_div(out.stride, down_rows), op.shape.count, ceil_div(rows, each)), warps * warp_size,
         down_shared_bytes(op.shape.width), op, rows, each, out);
}

}  // namespace strata::detail::gpu::decode
