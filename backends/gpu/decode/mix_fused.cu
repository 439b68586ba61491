// The mixer in two launches, each of which has its weights at hand before its inputs exist.
//
// The first multiplies `down` and `inject` stream by stream. A norm is only a factor, so it is applied to the
// sums, and the update is added without being stored. The second adds the streams' sums, multiplies `up`, and
// stores the residual, each element by the one thread that reads it.

#include "gpu/decode/floats.hpp"
#include "gpu/decode/mix.hpp"

namespace strata::detail::gpu::decode {
namespace {

/// Two blocks of this size fit a multiprocessor, which leaves registers for a neighbouring kernel.
constexpr int most_threads = 384;
constexpr int most_streams = 4;
constexpr int most_rank = 320;

/// In the first launch, a block takes these rows of one stream's columns, and a thread eight columns.
constexpr int down_rows = 10;
/// In the second, a warp takes eight columns of one stream, and a block so many warps for each stream.
constexpr int up_octets = 3;

/// What the first launch leaves for the second, for each row and stream.
struct stream_sums {
  float* sums;  ///< `stride` of them: down's, inject's, then zeros.
  float* inverse_rms;
  int stride;
};

constexpr int sums_stride(const stream_shape& shape) { return round_up(shape.rank + shape.count, 4); }

STRATA_DEVICE float quick_sigmoid(float x) { return fast_reciprocal(1.0F + fast_exp(-x)); }

STRATA_DEVICE float4 load4(const float* from) { return *reinterpret_cast<const float4*>(from); }

/// Starts copying the thread's columns of the block's rows, to places that only it will read.
STRATA_DEVICE void fetch_down_weights(const mix_op& op, int column, bool inside) {
#pragma unroll
  for (int i = 0; i < down_rows; ++i) {
    const int index = blockIdx.x * down_rows + i, injected = index - op.shape.rank;
    const bool wanted = inside && injected < op.inject.rows;
    const std::byte* from = op.down.data;
    if (wanted) {
      from = injected < 0 ? op.down.data : op.inject.data;
      from +=
          2 * ((injected < 0 ? index : injected) * op.shape.total() + blockIdx.y * op.shape.width + column);
    }
    copy_async16(dynamic_shared<uint4>() + i * blockDim.x + threadIdx.x, from, wanted);
  }
  commit_copies();
}

/// Multiplies `Count` of the block's rows, from `first` on, by each input.
template <class Half, int Count, int Stride, int Inputs>
STRATA_DEVICE void multiply_down(float (&sums)[Inputs * Stride], const float4 (&values)[Inputs][2],
                                 int first) {
#pragma unroll
  for (int row = 0; row < Count; ++row) {
    const uint4 words = dynamic_shared<uint4>()[(first + row) * blockDim.x + threadIdx.x];
    const float4 low = widened<Half>(words.x, words.y), high = widened<Half>(words.z, words.w);
#pragma unroll
    for (int i = 0; i < Inputs; ++i)
      sums[i * Stride + row] = add_products(high, values[i][1], add_products(low, values[i][0], 0));
  }
}

/// A warp's sums come in two sets, whose sizes are powers of two.
template <int Inputs>
struct down_totals {
  static constexpr int squares = 2;  ///< The place in `late` of the sum of squares.
  float early[Inputs][8];
  float late[Inputs][4];
};

template <class Half, int Inputs>
__global__ void __launch_bounds__(most_threads, 2) mix_down(mix_op op, int rows, stream_sums out) {
  __shared__ down_totals<Inputs> totals[most_threads / warp_size];
  constexpr int squares = down_totals<Inputs>::squares;
  release_dependents();
  const int width = op.shape.width, stream_index = blockIdx.y, thread = threadIdx.x;
  const bool inside = 8 * thread < width;
  const int column = inside ? 8 * thread : 0;
  fetch_down_weights(op, column, inside);
  const float* gain = op.gain + stream_index * width + column;
  const float4 gains[2] = {load4(gain), load4(gain + 4)};
  await_copies<0>();
  await_inputs();

#pragma unroll 1
  for (int first = 0; first < rows; first += Inputs) {
    float4 values[Inputs][2];
    float early[Inputs * 8], late[Inputs * 4] = {};
#pragma unroll
    for (int i = 0; i < Inputs; ++i) {
      const int row = min(first + i, rows - 1);
      const float* own = op.residual + row * op.shape.total() + stream_index * width + column;
      // With no update, the residual is added to itself with a weight of zero, which spares a branch.
      const float* owed = op.update.values ? op.update.values + row * width + column : own;
      const float weight = op.update.values ? update_weight(op, row, stream_index) : 0.0F;
      float sum = 0;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float4 old = load4(own + 4 * half), added = load4(owed + 4 * half), by = gains[half];
        const float4 x = {fmaf(weight, added.x, old.x), fmaf(weight, added.y, old.y),
                          fmaf(weight, added.z, old.z), fmaf(weight, added.w, old.w)};
        sum = add_products(x, x, sum);
        values[i][half] = {x.x * by.x, x.y * by.y, x.z * by.z, x.w * by.w};
      }
      late[4 * i + squares] = inside ? sum : 0.0F;
    }

    down_totals<Inputs>& own = totals[thread / warp_size];
    if (first > 0) sync_block();
    multiply_down<Half, down_rows - 8, 4>(late, values, 8);
    store_warp_sums(late, own.late[0]);
    multiply_down<Half, 8, 8>(early, values, 0);
    store_warp_sums(early, own.early[0]);
    sync_block();

    for (int task = thread; task < min(Inputs, rows - first) * down_rows; task += blockDim.x) {
      const int i = task / down_rows, place = task % down_rows, index = blockIdx.x * down_rows + place;
      float sum = 0, square_sum = 0;
#pragma unroll
      for (int warp = 0; warp < most_threads / warp_size; ++warp) {
        if (warp * warp_size >= static_cast<int>(blockDim.x)) continue;
        sum += *(place < 8 ? &totals[warp].early[i][place] : &totals[warp].late[i][place - 8]);
        square_sum += totals[warp].late[i][squares];
      }
      const float inverse_rms = rsqrtf(square_sum / width + op.shape.epsilon);
      const int at = (first + i) * op.shape.count + stream_index;
      if (index < out.stride) out.sums[at * out.stride + index] = sum * inverse_rms;
      if (index == 0) out.inverse_rms[at] = inverse_rms;
    }
  }
}

/// Two floats as a word of their nearest halves, and a word of what those leave over.
template <class Half>
STRATA_DEVICE uint2 split_pair(float first, float second) {
  const auto word = [](float low, float high) -> std::uint32_t {
    if constexpr (std::is_same_v<Half, bfloat16>) {
      return to_bfloat16(low).bits | std::uint32_t{to_bfloat16(high).bits} << 16;
    } else {
      return to_float16(low).bits | std::uint32_t{to_float16(high).bits} << 16;
    }
  };
  const std::uint32_t nearest = word(first, second);
  return {nearest, word(first - half_of<Half>(nearest, 0), second - half_of<Half>(nearest, 1))};
}

/// For each row, the input of `up` as tensor-core fragments of four values, with what the rounding left over
/// as eight more rows. The odd length keeps rows in different banks.
using hidden_fragments = uint4[max_decode_rows][most_rank / 4 + 1];

/// Adds the streams' sums, which gives the input of `up` and, in the first block, `out_weights`.
template <class Half>
STRATA_DEVICE void activate(hidden_fragments& hidden, const mix_op& op, const stream_sums& in, int row,
                            int four) {
  const int streams = op.shape.count;
  float sums[4] = {};
#pragma unroll
  for (int s = 0; s < most_streams; ++s) {
    const float4 own = s < streams ? load4(in.sums + (row * streams + s) * in.stride + 4 * four) : float4{};
    sums[0] += own.x, sums[1] += own.y, sums[2] += own.z, sums[3] += own.w;
  }
  const float share = 1.0F / streams;
  float gates[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) gates[i] = quick_sigmoid(sums[i] *= share);

  if (4 * four < op.shape.rank) {
    const uint2 low = split_pair<Half>(sums[0] * gates[0], sums[1] * gates[1]);
    const uint2 high = split_pair<Half>(sums[2] * gates[2], sums[3] * gates[3]);
    hidden[row][four] = {low.x, low.y, high.x, high.y};
  } else if (blockIdx.x == 0) {
#pragma unroll
    for (int s = 0; s < most_streams; ++s)
      if (s < op.inject.rows) op.out_weights[row * streams + s] = 2 * gates[s];
  }
}

template <class Half>
STRATA_DEVICE void add_fragment(float (&sums)[4], const uint4& hidden, std::uint32_t low,
                                std::uint32_t high) {
  if constexpr (std::is_same_v<Half, bfloat16>) {
    mma_bf16(sums, {hidden.x, hidden.y, hidden.z, hidden.w}, {low, high});
  } else {
    mma_f16(sums, {hidden.x, hidden.y, hidden.z, hidden.w}, {low, high});
  }
}

/// A lane supplies the weights of its quad's column, and ends with the gates of two columns in its quad's
/// row.
template <class Half>
__global__ void __launch_bounds__(most_threads, 2) mix_up(mix_op op, int rows, stream_sums in) {
  __shared__ hidden_fragments hidden;
  __shared__ float2 gated[most_streams][max_decode_rows][4 * up_octets];
  release_dependents();
  const int width = op.shape.width, rank = op.shape.rank, streams = op.shape.count, thread = threadIdx.x;
  const int stream_index = thread / warp_size / up_octets, octet = thread / warp_size % up_octets;
  const int quad = lane_index() / 4, place = lane_index() % 4;
  const int first_column = 8 * (blockIdx.x * up_octets + octet), column = first_column + 2 * place;
  const bool inside = first_column < width, owner = inside && quad < rows;

  constexpr int steps = most_rank / 32;
  uint4 weights[steps];
  const uint4* own = reinterpret_cast<const uint4*>(op.up.data);
#pragma unroll
  for (int step = 0; step < steps; ++step) {
    const int at = (stream_index * width + first_column + quad) * (rank / 8) + 4 * step + place;
    weights[step] = inside && 8 * (4 * step + place) < rank ? own[at] : uint4{};
  }
  const float2 gain =
      owner ? *reinterpret_cast<const float2*>(op.gain + stream_index * width + column) : float2{};
  const int fours = in.stride / 4, first_row = thread / fours, first_four = thread % fours;
  await_inputs();

  float2 old{}, added{};
  float weight = 0, inverse_rms = 0;
  const int at = (quad * streams + stream_index) * width + column;
  if (owner) {
    old = *reinterpret_cast<const float2*>(op.residual + at);
    inverse_rms = in.inverse_rms[quad * streams + stream_index];
    if (op.update.values) {
      added = *reinterpret_cast<const float2*>(op.update.values + quad * width + column);
      weight = op.update.weights ? op.update.weights[quad * streams + stream_index] : 1.0F;
    }
  }
#pragma unroll 1
  for (int row = first_row, four = first_four; row < rows;) {
    activate<Half>(hidden, op, in, row, four);
    row += (four + blockDim.x) / fours;
    four = (four + blockDim.x) % fours;
  }
  sync_block();

  float sums[2][4] = {};
#pragma unroll
  for (int step = 0; step < steps; ++step) {
    const int four = 2 * (4 * step + place);
    const bool wanted = quad < rows && 4 * four < rank;
    add_fragment<Half>(sums[0], wanted ? hidden[quad][four] : uint4{}, weights[step].x, weights[step].y);
    add_fragment<Half>(sums[1], wanted ? hidden[quad][four + 1] : uint4{}, weights[step].z, weights[step].w);
  }
  if (owner) {
    weight *= op.update.scale;
    const float2 x = {fmaf(weight, added.x, old.x), fmaf(weight, added.y, old.y)};
    if (op.update.values) *reinterpret_cast<float2*>(op.residual + at) = x;
    const auto gate = [&](int i) {
      return quick_sigmoid((sums[0][i] + sums[1][i]) + (sums[0][i + 2] + sums[1][i + 2]));
    };
    gated[stream_index][quad][4 * octet + place] = {gate(0) * (x.x * inverse_rms * gain.x),
                                                    gate(1) * (x.y * inverse_rms * gain.y)};
  }
  sync_block();

  if (!owner || stream_index != 0) return;
  float2 sum{};
#pragma unroll
  for (int s = 0; s < most_streams; ++s) {
    const float2 part = s < streams ? gated[s][quad][4 * octet + place] : float2{};
    sum = {sum.x + part.x, sum.y + part.y};
  }
  const float share = 1.0F / streams;
  *reinterpret_cast<float2*>(op.out + quad * width + column) = {sum.x * share, sum.y * share};
}

template <class Half>
void launch_mixer(const stream& on, const window& rows, const mix_op& op) {
  const stream_shape& shape = op.shape;
  auto* const room = reinterpret_cast<float*>(rows.workspace);
  const int stride = sums_stride(shape);
  const stream_sums sums{room, room + rows.rows * shape.count * stride, stride};

  const int threads = round_up(shape.width / 8, warp_size);
  const auto down = rows.rows == 1   ? mix_down<Half, 1>
                    : rows.rows == 2 ? mix_down<Half, 2>
                                     : mix_down<Half, 4>;
  launch(on, down, dim3(ceil_div(stride, down_rows), shape.count), threads,
         sizeof(uint4) * down_rows * threads, op, rows.rows, sums);
  launch(on, mix_up<Half>, ceil_div(shape.width, 8 * up_octets), shape.count * up_octets * warp_size, 0, op,
         rows.rows, sums);
}

}  // namespace

bool can_fuse(const window& rows, const mix_op& op) {
  const weight_format format = op.down.format;
  const stream_shape& shape = op.shape;
  return (format == weight_format::bf16 || format == weight_format::f16) && op.up.format == format &&
         (op.inject.rows == 0 || op.inject.format == format) && rows.rows <= max_decode_rows &&
         shape.count <= most_streams && shape.rank <= most_rank && shape.width % 8 == 0 &&
         shape.width <= 8 * most_threads;
}

void mix_fused(const stream& on, const window& rows, const mix_op& op) {
  if (op.down.format == weight_format::bf16) return launch_mixer<bfloat16>(on, rows, op);
  launch_mixer<float16>(on, rows, op);
}

std::size_t mix_fused_workspace(const stream_shape& shape, int rows) {
  return aligned(sizeof(float) * rows * shape.count * (sums_stride(shape) + 1));
}

}  // namespace strata::detail::gpu::decode
