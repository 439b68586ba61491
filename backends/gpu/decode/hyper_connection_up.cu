// The second launch of the decode hyper-connection: the activation, the GEMV with `up`, and the gated mean of
// the residual streams. A warp takes eight output columns of one stream, keeps their weights in registers,
// and goes through the window's tokens a batch at a time. It then does the same for the block's next columns.

#include "gpu/decode/half_weights.hpp"
#include "gpu/decode/hyper_connection.hpp"
#include "gpu/decode/split_floats.hpp"

namespace strata::detail::gpu::decode {
namespace {

/// The warps that a thread block has for each residual stream. Each takes eight columns.
constexpr int octets = 3;
constexpr int threads = most_streams * octets * warp_size;

/// `row_threads` threads activate one token's sums, four each, so a block does `rows_at_once` tokens at a
/// time.
constexpr int row_threads = 96, rows_at_once = threads / row_threads;
static_assert(4 * row_threads >= most_rank + most_streams);

/// A token's input of `up`, in fours. The odd length avoids bank conflicts.
using hidden_row = uint4[most_rank / 4 + 1];

STRATA_DEVICE float quick_sigmoid(float x) { return fast_reciprocal(1.0F + fast_exp(-x)); }

// `up_tile` holds the rows of `up` for a warp's eight columns. `packed` turns four inputs into an entry of a
// `hidden_row`. `multiply` returns, in lane t of quad g, the sums of columns 2t and 2t + 1 for token g.

#ifdef STRATA_MMA

constexpr int batch = 8;

/// The lanes of quad g supply the weights of column g.
template <class Stored, class Half = typename half_weights<Stored>::half>
class up_tile {
 public:
  /// An MMA A fragment. The rounding remainders (see split_floats.hpp) form the operand's lower eight rows.
  STRATA_DEVICE static uint4 packed(const float4& values) {
    const uint2 low = split_gemv<Half>::split(values.x, values.y);
    const uint2 high = split_gemv<Half>::split(values.z, values.w);
    return {low.x, low.y, high.x, high.y};
  }

  /// The rows have `length` octets of weights each, from octet `first` on. A length of zero loads zeros.
  STRATA_DEVICE void load(const std::byte* matrix, int first, int length) {
    const int own = first + lane_index() / 4 * length + lane_index() % 4;
#pragma unroll
    for (int step = 0; step < steps; ++step)
      weights_[step] =
          half_weights<Stored>::load(matrix, own + 4 * step, 4 * step + lane_index() % 4 < length);
  }

  STRATA_DEVICE float2 multiply(const hidden_row* hidden, int tokens) const {
    const hidden_row& inputs = hidden[min(lane_index() / 4, tokens - 1)];
    float sums[4][4] = {};
#pragma unroll
    for (int i = 0; i < 2 * steps; ++i) {
      const uint4 input = inputs[i / 2 * 8 + lane_index() % 4 * 2 + i % 2];
      const uint4 own = split_gemv<Half>::weights(weights_[i / 2]);
      split_gemv<Half>::add(sums[i % 4], {input.x, input.y, input.z, input.w},
                            {i % 2 == 0 ? own.x : own.z, i % 2 == 0 ? own.y : own.w});
    }
    const auto total = [&](int i) { return (sums[0][i] + sums[1][i]) + (sums[2][i] + sums[3][i]); };
    return {total(0) + total(2), total(1) + total(3)};
  }

 private:
  /// The GEMV covers the low-rank dimension in steps of 32.
  static constexpr int steps = most_rank / 32;

  uint4 weights_[steps];
};

/// This is above the block size, to leave registers for an overlapping block of the first launch.
[[maybe_unused]] constexpr int bounding_threads = threads + 2 * warp_size;

#else

constexpr int batch = 4;

/// Lane t of each quad has weights of columns 2t and 2t + 1, and the quads divide the low-rank dimension.
template <class Stored, class Half = typename half_weights<Stored>::half>
class up_tile {
 public:
  STRATA_DEVICE static uint4 packed(const float4& values) { return bits_as<uint4>(values); }

  STRATA_DEVICE void load(const std::byte* matrix, int first, int length) {
    const int own = first + lane_index() % 4 * 2 * length + lane_index() / 4;
#pragma unroll
    for (int i = 0; i < 2 * steps; ++i)
      weights_[i / 2][i % 2] = half_weights<Stored>::load(matrix, own + (i % 2 * length + i / 2 * 8),
                                                          i / 2 * 8 + lane_index() / 4 < length);
  }

  STRATA_DEVICE float2 multiply(const hidden_row* hidden, int /*tokens*/) const {
    float sums[batch][2] = {};
#pragma unroll
    for (int i = 0; i < steps * batch; ++i) {
      const int step = i / batch, token = i % batch;
      const auto* input = reinterpret_cast<const float4*>(hidden[token]) + 2 * (8 * step + lane_index() / 4);
#pragma unroll
      for (int c = 0; c < 2; ++c)
        sums[token][c] = add_dot8<Half>(weights_[step][c], input[0], input[1], sums[token][c]);
    }
    // A lane keeps the sums of the tokens that its quad may end with, and hands the others over.
    const auto merged = [](float even, float odd, int apart) {
      const bool is_odd = (lane_index() & apart) != 0;
      return (is_odd ? odd : even) + shuffle_xor(is_odd ? even : odd, apart);
    };
    const auto total = [&](int c) {
      const float half = merged(merged(sums[0][c], sums[1][c], 4), merged(sums[2][c], sums[3][c], 4), 8);
      return half + shuffle_xor(half, 16);
    };
    return {total(0), total(1)};
  }

 private:
  /// The GEMV covers the low-rank dimension in steps of 64.
  static constexpr int steps = most_rank / 64;

  uint4 weights_[steps][2];
};

[[maybe_unused]] constexpr int bounding_threads = threads;

#endif

struct up_shared {
  hidden_row hidden[batch];
  float2 gated[most_streams][batch][4 * octets];
};

/// Adds four of a token's sums over the residual streams, and activates them. Those of `down` become the
/// input of `up`. Those of `inject` become `out_weights`, which only the first thread block writes.
template <class Stored>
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
    hidden = up_tile<Stored>::packed(
        {sums[0] * gates[0], sums[1] * gates[1], sums[2] * gates[2], sums[3] * gates[3]});
  } else if (blockIdx.x == 0) {
#pragma unroll
    for (int s = 0; s < most_streams; ++s)
      if (s < op.inject.rows) op.out_weights[row * streams + s] = 2 * gates[s];
  }
}

template <class Stored>
__global__ void __launch_bounds__(bounding_threads, 2)
    hyper_up_kernel(hyper_connection_op op, int rows, int block_columns, stream_sums in) {
  STRATA_SHARED(room, up_shared);
  release_dependents();
  const int width = op.shape.width, rank = op.shape.rank, streams = op.shape.count, thread = threadIdx.x;
  const int stream_index = thread / warp_size / octets, octet = thread / warp_size % octets;
  const int quad = lane_index() / 4, t = lane_index() % 4;
  const int start = blockIdx.x * block_columns, end = min(start + block_columns, width);

  up_tile<Stored> tile;
  float2 gain;
  const auto inside = [&](int columns) { return columns + 8 * octet < end && stream_index < streams; };
  const auto load = [&](int columns) {
    const int at = inside(columns) ? stream_index * width + columns + 8 * octet : 0;
    tile.load(op.up.data, at * (rank / 8), inside(columns) ? rank / 8 : 0);
    gain = *reinterpret_cast<const float2*>(op.gain + at + 2 * t);
  };
  load(start);
  const int four = thread % row_threads;
  if (4 * four >= rank && 4 * four < most_rank) {
    for (int i = thread / row_threads; i < batch; i += rows_at_once) room.hidden[i][four] = {};
  }
  await_inputs();

  // One loop goes through the batches for each of the block's columns in turn. A lone batch stays activated.
  const int first_batch = batch * blockIdx.y, batch_step = batch * gridDim.y;
#pragma unroll 1
  for (int columns = start, first = first_batch; columns < end;) {
    const int row = first + quad, cell = row * streams + stream_index, column = columns + 8 * octet + 2 * t;
    const bool owner = inside(columns) && quad < batch && row < rows;
    const float2 x =
        owner ? *reinterpret_cast<const float2*>(op.residual + (cell * width + column)) : float2{};
    const float inverse_rms = owner ? in.inverse_rms[cell] : 0.0F;
    if (4 * four < in.stride && (columns == start || rows > batch_step)) {
#pragma unroll 1
      for (int i = thread / row_threads; i < min(batch, rows - first); i += rows_at_once)
        activate<Stored>(room.hidden[i][four], op, in, first + i, four);
    }
    sync_block();

    const float2 sums = tile.multiply(room.hidden, rows - first);
    if (quad < batch) {
      room.gated[stream_index][quad][4 * octet + t] = {quick_sigmoid(sums.x) * (x.x * inverse_rms * gain.x),
                                                       quick_sigmoid(sums.y) * (x.y * inverse_rms * gain.y)};
    }
    first += batch_step;
    if (first >= rows) {
      first = first_batch;
      columns += 8 * octets;
      if (columns < end) load(columns);
    }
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
  // The grid is one wave of blocks, two to a multiprocessor.
  const int parts = rows > batch ? 2 : 1;
  const int block_columns = 8 * max(ceil_div(op.shape.width / 8, 2 * on.multiprocessors / parts), octets);
  launch(on,
         with_stored_type(op.up.format,
                          []<class Stored>(Stored) { return entry_point<hyper_up_kernel<Stored>>; }),
         dim3(ceil_div(op.shape.width, block_columns), parts), threads, 0, op, rows, block_columns, in);
}

}  // namespace strata::detail::gpu::decode
