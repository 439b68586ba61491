// The hyper-connection in prefill, in four kernels: the pending residual add with the RMS norm; the GEMM with
// `down` and `inject`; their activations; and the GEMM with `up`, whose epilogue blends the residual streams,
// so that the gates never leave the registers.

#include "gpu/kernels.hpp"
#include "gpu/prefill/bf16_tile.hpp"
#include "gpu/prefill/float_gemm.hpp"
#include "gpu/prefill/slabs.hpp"

namespace strata::detail::gpu {
namespace prefill {
namespace {

constexpr int norm_threads = 128;
constexpr int activate_threads = 64;

/// `down` has too few rows to fill the GPU, so its GEMM uses split-K, in parts of this many columns.
constexpr int part_columns = 2048;

/// One thread block's band of `up` holds the weights for the same 32 output columns in four residual streams.
constexpr int band_streams = 4;
constexpr int band_columns = large_tile::band / band_streams;
using short_tile = bf16_tile<32, large_tile::band, 1, 4>;

/// The buffers that pass data between the kernels. Each has a row for each token.
struct hyper_scratch {
  precision kept;
  std::byte* normed;  ///< The normed residual, packed as BF16.
  std::byte* low;     ///< The activated low-rank vector, packed as BF16.
  float* parts;       ///< For each split-K part, all tokens' partial sums for `down` and `inject`.
  float* inverse_rms;

  STRATA_HOST_DEVICE static int part_count(const stream_shape& shape) {
    return ceil_div(shape.total(), +part_columns);
  }
  STRATA_HOST_DEVICE static int part_width(const stream_shape& shape) { return shape.rank + shape.count; }

  static std::size_t row_bytes(const stream_shape& shape, precision kept) {
    return packed_bytes(kept, shape.total() + shape.rank) +
           sizeof(float) * (part_count(shape) * part_width(shape) + shape.count);
  }
  static constexpr std::size_t padding = 4 * device_alignment;

  static hyper_scratch in(carver room, const stream_shape& shape, precision kept, std::size_t rows) {
    return {kept, room.take(rows * packed_bytes(kept, shape.total())),
            room.take(rows * packed_bytes(kept, shape.rank)),
            room.take<float>(rows * sizeof(float) * part_count(shape) * part_width(shape)),
            room.take<float>(rows * sizeof(float) * shape.count)};
  }
};

STRATA_DEVICE float4 times(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }

STRATA_DEVICE float4 add_scaled(float4 sum, float scale, float4 x) {
  return {fmaf(scale, x.x, sum.x), fmaf(scale, x.y, sum.y), fmaf(scale, x.z, sum.z), fmaf(scale, x.w, sum.w)};
}

STRATA_DEVICE float block_sum(float value) {
  STRATA_SHARED(warps, float[norm_threads / warp_size]);
  value = warp_sum(value);
  if (lane_index() == 0) warps[threadIdx.x / warp_size] = value;
  sync_block();
  float sum = 0;
  for (const float part : warps) sum += part;
  return sum;
}

/// Adds the pending update to one residual stream of one token, and also writes the result to `copy`. Returns
/// this thread's part of the stream's sum of squares.
STRATA_DEVICE float add_pending(const hyper_connection_op& op, int row, std::size_t index, float4* copy) {
  constexpr int batch = 5;  // The loads that a thread keeps in flight.
  const int fours = op.shape.width / 4;
  float4* residual = &object_at<float4>(op.residual) + index * fours;
  const auto* values = reinterpret_cast<const float4*>(op.update.values);
  const float weight = op.update.scale * (values && op.update.weights ? op.update.weights[index] : 1);
  float squares = 0;
  for (int first = threadIdx.x; first < fours; first += batch * norm_threads) {
    float4 own[batch], pending[batch] = {};
#pragma unroll
    for (int b = 0; b < batch; ++b) {
      const int i = min(first + b * norm_threads, fours - 1);
      own[b] = residual[i];
      if (values) pending[b] = values[static_cast<std::size_t>(row) * fours + i];
    }
#pragma unroll
    for (int b = 0; b < batch; ++b) {
      const int i = first + b * norm_threads;
      if (i >= fours) break;
      float4 x = own[b];
      if (values) residual[i] = x = add_scaled(x, weight, pending[b]);
      copy[i] = x;
      squares = fmaf(x.x, x.x, fmaf(x.y, x.y, fmaf(x.z, x.z, fmaf(x.w, x.w, squares))));
    }
  }
  return squares;
}

/// The residual add and the RMS norm. A thread block takes one residual stream of one token.
__global__ void __launch_bounds__(norm_threads) norm_kernel(hyper_connection_op op, hyper_scratch scratch) {
  release_dependents();
  await_inputs();
  const int width = op.shape.width;
  const std::size_t index = blockIdx.x;
  float4* copy = dynamic_shared<float4>();
  const float squares = block_sum(add_pending(op, blockIdx.x / op.shape.count, index, copy));
  const float inverse = 1 / sqrtf(squares / static_cast<float>(width) + op.shape.epsilon);
  if (threadIdx.x == 0) scratch.inverse_rms[index] = inverse;

  const float4* gain = &object_at<float4>(op.gain + blockIdx.x % op.shape.count * width);
  for (int octet = threadIdx.x; octet < width / 8; octet += norm_threads) {
    const float4 low = add_scaled({}, inverse, times(copy[2 * octet], gain[2 * octet]));
    const float4 high = add_scaled({}, inverse, times(copy[2 * octet + 1], gain[2 * octet + 1]));
    const float normed[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    pack_octet(normed, scratch.kept, scratch.normed + index * packed_bytes(scratch.kept, width), octet);
  }
}

/// Adds the split-K parts, and applies SiLU for `down` and 2 * sigmoid for `inject`. A block takes one token.
__global__ void __launch_bounds__(activate_threads)
    activate_kernel(hyper_connection_op op, hyper_scratch scratch) {
  release_dependents();
  await_inputs();
  const stream_shape& shape = op.shape;
  const std::size_t row = blockIdx.x, width = hyper_scratch::part_width(shape);
  const float share = 1 / static_cast<float>(shape.count);
  for (int first = 8 * threadIdx.x; first < shape.rank + op.inject.rows; first += 8 * activate_threads) {
    const int count = min(8, shape.rank + op.inject.rows - first);
    float sums[8] = {};
    for (int part = 0; part < hyper_scratch::part_count(shape); ++part) {
      const float* from = scratch.parts + (part * gridDim.x + row) * width + first;
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] += i < count ? from[i] : 0;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float gate = sigmoid(sums[i] * share);
      if (first >= shape.rank && i < count)
        op.out_weights[row * shape.count + first - shape.rank + i] = 2 * gate;
      sums[i] *= share * gate;
    }
    if (first < shape.rank)
      pack_octet(sums, scratch.kept, scratch.low + row * packed_bytes(scratch.kept, shape.rank), first / 8);
  }
}

/// The stream and the output column of a band's weight row j. The order gives each lane the results for the
/// same adjacent columns of every stream.
STRATA_DEVICE int stream_in_band(int j) { return j / 16 % band_streams; }
STRATA_DEVICE int column_in_band(int j) { return j / 64 * 16 + warp_tile::gathered<16>(j % 16); }

/// As many of a lane's adjacent columns as one access can take.
constexpr int run_columns = warp_tile::lane_columns < 4 ? warp_tile::lane_columns : 4;
struct alignas(sizeof(float) * run_columns) column_run {
  float at[run_columns];
};

/// The epilogue: adds sigmoid(gate) * normed residual / stream count to `out`, for each of the band's
/// streams. The first streams overwrite `out`. It takes the run that starts at the lane's column `own`.
template <class Tile>
STRATA_DEVICE void add_streams(const Tile& tile, const hyper_connection_op& op, const hyper_scratch& scratch,
                               int rows, int first_stream, int own) {
  constexpr float log2_e = 1.44269504F;
  const int width = op.shape.width, count = op.shape.count;
  const int column = blockIdx.x * band_columns + column_in_band(Tile::weight_row(0)) + own;
  if (column >= width) return;
  const int first_row = blockIdx.y * Tile::height;

  column_run sums[Tile::own_inputs] = {};
#pragma unroll
  for (int s = 0; s < band_streams; ++s) {
    if (first_stream + s >= count) continue;
    const auto gain = object_at<column_run>(op.gain + (first_stream + s) * width + column);
#pragma unroll
    for (int i = 0; i < Tile::own_inputs; ++i) {
      const std::size_t index = min(first_row + Tile::input_row(i), rows - 1) * count + first_stream + s;
      const auto x = object_at<column_run>(op.residual + index * width + column);
      const float inverse = scratch.inverse_rms[index];
#pragma unroll
      for (int c = 0; c < run_columns; ++c) {
        const float gate =
            fast_reciprocal(1 + fast_exp2(-log2_e * tile.result(i, warp_tile::lane_columns * s + own + c)));
        sums[i].at[c] = fmaf(inverse, x.at[c] * gain.at[c] * gate, sums[i].at[c]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < Tile::own_inputs; ++i) {
    const int row = first_row + Tile::input_row(i);
    if (row >= rows) continue;
    auto& out = object_at<column_run>(op.out + static_cast<std::size_t>(row) * width + column);
    column_run blend{};
    if (first_stream != 0) blend = out;
#pragma unroll
    for (int c = 0; c < run_columns; ++c)
      blend.at[c] = fmaf(1 / static_cast<float>(count), sums[i].at[c], blend.at[c]);
    out = blend;
  }
}

/// The GEMM with `up`, which must be packed as BF16. Thread block (x, y) takes band x of the four streams
/// from `first_stream`, and tile y of the tokens.
template <class Tile>
__global__ void __launch_bounds__(bf16_threads, 2)
    gate_kernel(hyper_connection_op op, hyper_scratch scratch, int rows, int first_stream) {
  release_dependents();
  await_inputs();
  const int width = op.shape.width, count = op.shape.count;
  const int first_column = blockIdx.x * band_columns, first_row = blockIdx.y * Tile::height;
  const auto row_at = [&](int i) { return static_cast<std::size_t>(min(first_row + i, rows - 1)); };
  const auto stream_at = [&](int s) { return min(first_stream + s, count - 1); };
  for (int i = threadIdx.x; i < Tile::height * band_streams; i += bf16_threads)
    prefetch_l2(op.residual + (row_at(i / band_streams) * count + stream_at(i % band_streams)) * width +
                first_column);

  const int bytes = packed_bytes(scratch.kept, op.shape.rank);
  Tile tile;
  tile.multiply([&](int i) { return scratch.low + row_at(i) * bytes; },
                [&](int j) {
                  const std::size_t row =
                      stream_at(stream_in_band(j)) * width + min(first_column + column_in_band(j), width - 1);
                  return op.up.data + row * bytes;
                },
                bytes, scratch.kept);
#pragma unroll
  for (int own = 0; own < warp_tile::lane_columns; own += run_columns)
    add_streams(tile, op, scratch, rows, first_stream, own);
}

template <class Tile>
void launch_gates(const stream& on, const hyper_connection_op& op, const hyper_scratch& scratch, int rows) {
  const dim3 grid(ceil_div(op.shape.width, band_columns), ceil_div(rows, Tile::height));
  for (int first = 0; first < op.shape.count; first += band_streams)
    launch(on, entry_point<gate_kernel<Tile>>, grid, dim3(bf16_threads), Tile::shared_bytes, op, scratch,
           rows, first);
}

/// Launches the four kernels for `rows` tokens. The matrices of `op` must already be packed as BF16.
void run_slab(const stream& on, const hyper_connection_op& op, const hyper_scratch& scratch, int rows) {
  const stream_shape& shape = op.shape;
  launch(on, entry_point<norm_kernel>, dim3(rows * shape.count), dim3(norm_threads),
         sizeof(float) * shape.width, op, scratch);

  const int width = hyper_scratch::part_width(shape);
  multiply(on, {scratch.normed,
                rows,
                shape.total(),
                scratch.kept,
                part_columns,
                static_cast<std::size_t>(rows) * width,
                op.inject.rows > 0 ? 2 : 1,
                {{op.down.data, shape.rank, {scratch.parts, width}},
                 {op.inject.data, op.inject.rows, {scratch.parts + shape.rank, width}}}});
  launch(on, entry_point<activate_kernel>, dim3(rows), dim3(activate_threads), 0, op, scratch);

  if (ceil_div(rows, large_tile::height) * ceil_div(shape.width, band_columns) < 2 * on.multiprocessors) {
    launch_gates<short_tile>(on, op, scratch, rows);
  } else {
    launch_gates<large_tile>(on, op, scratch, rows);
  }
}

hyper_connection_op from_row(hyper_connection_op op, std::size_t row) {
  const auto skip = [&](auto*& rows, int width) { rows = rows ? rows + row * width : rows; };
  skip(op.residual, op.shape.total());
  skip(op.update.values, op.shape.width);
  skip(op.update.weights, op.shape.count);
  skip(op.out, op.shape.width);
  skip(op.out_weights, op.shape.count);
  return op;
}

}  // namespace
}  // namespace prefill

void hyper_connection_prefill(const stream& on, const window& rows, const hyper_connection_op& op) {
  using prefill::hyper_scratch;
  const prefill::precision kept = prefill::precision_for(op.down.format);
  prefill::carver room{rows.workspace, rows.workspace_size};
  hyper_connection_op packed = op;
  for (matrix* weights : {&packed.down, &packed.up, &packed.inject}) {
    if (weights->rows == 0 || prefill::is_packed(*weights, kept)) continue;
    std::byte* to = room.take(static_cast<std::size_t>(weights->rows) * packed_bytes(kept, weights->columns));
    pack(on, *weights, kept, room.next, to);
    weights->data = to;
  }
  prefill::for_each_slab(rows.rows, hyper_scratch::row_bytes(op.shape, kept),
                         room.left - hyper_scratch::padding, [&](int first, int count) {
                           run_slab(on, prefill::from_row(packed, first),
                                    hyper_scratch::in(room, op.shape, kept, count), count);
                         });
}

std::size_t hyper_connection_prefill_workspace(const model_shape& shape, pass kind, int rows,
                                               int /*context*/) {
  using prefill::hyper_scratch;
  const stream_shape& streams = shape.streams;
  if (kind != pass::prefill || streams.rank == 0) return 0;
  // BF16 matrices are used in place. Others are first packed into the workspace, which leaves room for fewer
  // tokens in each slab.
  constexpr int ample_rows = 4096;
  const std::size_t matrix_bytes =
      aligned(sizeof(float) * streams.total() * hyper_scratch::part_width(streams));
  const std::size_t for_bf16 =
      std::min(rows, ample_rows) * hyper_scratch::row_bytes(streams, prefill::precision::coarse);
  const std::size_t for_others =
      3 * matrix_bytes + hyper_scratch::row_bytes(streams, prefill::precision::fine);
  return aligned(std::max(for_bf16, for_others)) + 2 * hyper_scratch::padding;
}

}  // namespace strata::detail::gpu
