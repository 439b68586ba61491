// The first launch of the decode hyper-connection: the GEMV with `down` and `inject`. A thread block takes a
// run of weight rows over one residual stream's columns, in tiles of ten, and a warp takes 256 of those
// columns. Each weight is loaded once. Tokens go four at a time, and each lane converts eight columns of
// each.

#include "gpu/decode/half_weights.hpp"
#include "gpu/decode/hyper_connection.hpp"
#include "gpu/decode/split_floats.hpp"

namespace strata::detail::gpu::decode {
namespace {

constexpr int down_rows = 10;
constexpr int batch = 4;
constexpr int block_inputs = 16;
constexpr int most_warps = most_stream_width / 8 / warp_size;

/// A warp's shared memory.
struct warp_shared {
#ifdef STRATA_MMA
  /// Each input's rounded values and its remainders (see split_floats.hpp), as MMA fragments: the middle two
  /// words of each four are swapped. The padding avoids bank conflicts.
  uint4 parts[2 * batch][warp_size + 4];
  uint4 last_rows[down_rows - 8][warp_size + 4];
#endif
  float sums[block_inputs / batch][down_rows][batch];
  float squares[block_inputs];
};

/// Where eight weights are.
struct weight_place {
  const std::byte* matrix;
  int octet;
  bool exists;
  bool is_f32;

  /// Loads these weights and those of each later 32 columns, as long as they start within `columns`.
  template <class Stored, int Steps>
  STRATA_DEVICE void load(uint4* to, int columns) const {
    if constexpr (std::is_same_v<Stored, formats::q8_0>) {
      if (is_f32) return load<float, Steps>(to, columns);
    }
#pragma unroll
    for (int step = 0; step < Steps; ++step)
      to[step] = half_weights<Stored>::load(matrix, octet + 4 * step, exists && 32 * step < columns);
  }
};

/// The weight rows that a thread block has left, numbered through `down` and then `inject`.
struct row_range {
  int first, end;

  /// The warp's `octet`-th eight weights of the range's `row`-th row.
  STRATA_DEVICE weight_place weights(const hyper_connection_op& op, int row, int octet) const {
    const int column = 8 * (static_cast<int>(threadIdx.x) - lane_index() + octet);
    const int index = first + row, injected = index - op.shape.rank;
    const bool exists = column < op.shape.width && index < end && injected < op.inject.rows;
    const bool injects = exists && injected >= 0;
    const unsigned at =
        (injects ? injected : index) * op.shape.total() + blockIdx.y * op.shape.width + column;
    return {injects ? op.inject.data : op.down.data, exists ? static_cast<int>(at / 8) : 0, exists,
            injects && op.inject.format == weight_format::f32};
  }
};

// `down_tile` is a warp's part of a tile. `load` starts to read the weights, `stage` takes this lane's eight
// columns of one input, and `multiply` writes the sums for the staged inputs.

#ifdef STRATA_MMA

/// The blocks that a multiprocessor has shared memory for.
constexpr int resident_blocks = 1;

/// The weights are the B operand of the MMAs. Quad g keeps row g in registers, and the last two of the ten
/// rows are in shared memory.
template <class Stored, class Half = typename half_weights<Stored>::half>
class down_tile {
 public:
  static constexpr bool stages_all = false;

  STRATA_DEVICE void load(const hyper_connection_op& op, const row_range& rows, warp_shared& room) {
    const int columns = op.shape.width - 8 * (static_cast<int>(threadIdx.x) - lane_index() / 4 * 4);
    rows.weights(op, lane_index() / 4, lane_index() % 4).load<Stored, steps>(own_, columns);
#pragma unroll
    for (int row = 8; row < down_rows; ++row) {
      const weight_place from = rows.weights(op, row, lane_index());
      uint4* const to = &room.last_rows[row - 8][lane_index()];
      if constexpr (std::is_same_v<Stored, Half>) {
        copy_async16(to, reinterpret_cast<const uint4*>(from.matrix) + from.octet, from.exists);
      } else {
        from.load<Stored, 1>(to, 1);
      }
    }
    commit_copies();
  }

  /// For fp16 MMAs the input is first scaled into fp16's range.
  STRATA_DEVICE void stage(warp_shared& room, int input, const float4& low, const float4& high) {
    float values[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    if (!split_gemv<Half>::in_bf16()) {
      float largest = 1e-30F;
#pragma unroll
      for (const float value : values) largest = fmaxf(largest, fabsf(value));
      largest = warp_max(largest);
#pragma unroll
      for (float& value : values) value *= fast_reciprocal(largest);
      if (input == lane_index() / 8) own_scale_ = largest;
    }
    uint2 pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[i] = split_gemv<Half>::split(values[2 * i], values[2 * i + 1]);
    room.parts[2 * input][lane_index()] = {pairs[0].x, pairs[2].x, pairs[1].x, pairs[3].x};
    room.parts[2 * input + 1][lane_index()] = {pairs[0].y, pairs[2].y, pairs[1].y, pairs[3].y};
  }

  /// Lane t of quad g gets the dot products of input g / 2 with rows 2t and 2t + 1, and with the last two
  /// rows. A lane's eight input values fill both the upper and the lower rows of the A operand, so each step
  /// takes two MMAs and keeps half of each result.
  STRATA_DEVICE void multiply(const warp_shared& room, int /*rows*/, float (&to)[down_rows][batch]) const {
    const int quad = lane_index() / 4, t = lane_index() % 4;
    await_copies<0>();
    sync_warp();
    float sums[4][4] = {};
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const uint4 input = room.parts[quad][4 * step + t], own = split_gemv<Half>::weights(own_[step]);
      const uint4 last = split_gemv<Half>::weights(room.last_rows[quad % 2][4 * step + t]);
      const std::uint32_t values[] = {input.x, input.y, input.z, input.w};
      split_gemv<Half>::add(sums[0], values, {own.x, own.y});
      split_gemv<Half>::add(sums[1], values, {own.z, own.w});
      split_gemv<Half>::add(sums[2], values, {last.x, last.y});
      split_gemv<Half>::add(sums[3], values, {last.z, last.w});
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float part = sums[i / 2 * 2][i % 2] + sums[i / 2 * 2 + 1][2 + i % 2];
      const float total = (part + shuffle_xor(part, 4)) * own_scale_;
      if (quad % 2 == 0 && (i < 2 || t == 0)) to[i < 2 ? 2 * t + i : 6 + i][quad / 2] = total;
    }
    sync_warp();
  }

 private:
  /// A warp covers its 256 columns in steps of 32.
  static constexpr int steps = 8;

  uint4 own_[steps];
  float own_scale_ = 1;  ///< Undoes the scaling of this lane's input.
};

#else

constexpr int resident_blocks = 2;

/// Each lane keeps its eight columns of the rows and of the inputs in registers.
template <class Stored, class Half = typename half_weights<Stored>::half>
class down_tile {
 public:
  /// Absent inputs are staged too, so that their registers need not be kept from the batch before.
  static constexpr bool stages_all = true;

  STRATA_DEVICE void load(const hyper_connection_op& op, const row_range& rows, warp_shared& /*room*/) {
#pragma unroll
    for (int row = 0; row < down_rows; ++row)
      rows.weights(op, row, lane_index()).load<Stored, 1>(weights_ + row, 1);
  }

  STRATA_DEVICE void stage(warp_shared& /*room*/, int input, const float4& low, const float4& high) {
    inputs_[input][0] = low;
    inputs_[input][1] = high;
  }

  STRATA_DEVICE void multiply(const warp_shared& /*room*/, int rows, float (&to)[down_rows][batch]) const {
#pragma unroll
    for (int row = 0; row < down_rows; row += 2) {
      if (row >= rows) break;
      float sums[2 * batch];
#pragma unroll
      for (int i = 0; i < 2 * batch; ++i)
        sums[i] = add_dot8<Half>(weights_[row + i / batch], inputs_[i % batch][0], inputs_[i % batch][1], 0);
      store_warp_sums(sums, &to[0][0] + row * batch);
    }
  }

 private:
  uint4 weights_[down_rows];
  float4 inputs_[batch][2] = {};
};

#endif

/// Stages up to four tokens of the residual from `first_row` on, times the norm's gains, and writes the
/// warp's sums of their squares.
template <class Tile>
STRATA_DEVICE void stage_inputs(Tile& tile, warp_shared& room, const hyper_connection_op& op, int first_row,
                                int inputs, float* squares_out) {
  const bool inside = 8 * static_cast<int>(threadIdx.x) < op.shape.width;
  const int column = blockIdx.y * op.shape.width + (inside ? 8 * static_cast<int>(threadIdx.x) : 0);
  const float4 gains[2] = {load4(op.gain + column), load4(op.gain + column + 4)};
  float4 values[batch][2] = {};
#pragma unroll
  for (int i = 0; i < 2 * batch; ++i) {
    if (i / 2 < inputs)
      values[i / 2][i % 2] =
          load4(op.residual + ((first_row + i / 2) * op.shape.total() + column + 4 * (i % 2)));
  }
  const auto times = [](const float4& a, const float4& b) {
    return float4{a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
  };
  float squares[batch] = {};
#pragma unroll
  for (int i = 0; i < batch; ++i) {
    const float4(&x)[2] = values[i];
    if (inside) squares[i] = add_dot4(x[0], x[0], 0) + add_dot4(x[1], x[1], 0);
    if (i < inputs || Tile::stages_all) tile.stage(room, i, times(x[0], gains[0]), times(x[1], gains[1]));
  }
  store_warp_sums(squares, squares_out);
}

/// Adds the warps' partial sums, applies the RMS norm's factor, and writes the block's results.
STRATA_DEVICE void store_sums(const hyper_connection_op& op, const row_range& rows, int first_row, int inputs,
                              const stream_sums& out) {
  const warp_shared* rooms = dynamic_shared<warp_shared>();
#pragma unroll 1
  for (int task = static_cast<int>(threadIdx.x); task < inputs * down_rows;
       task += static_cast<int>(blockDim.x)) {
    const int input = task / down_rows, row = task % down_rows, index = rows.first + row;
    if (index >= rows.end) continue;
    float sum = 0, squares = 0;
#pragma unroll
    for (int warp = 0; warp < most_warps; ++warp) {
      if (warp * warp_size >= static_cast<int>(blockDim.x)) continue;
      sum += rooms[warp].sums[input / batch][row][input % batch];
      squares += rooms[warp].squares[input];
    }
    const float inverse_rms =
        rsqrtf(squares * fast_reciprocal(static_cast<float>(op.shape.width)) + op.shape.epsilon);
    const int at = (first_row + input) * op.shape.count + blockIdx.y;
    out.sums[at * out.stride + index] = sum * inverse_rms;
    if (index == 0) out.inverse_rms[at] = inverse_rms;
  }
}

template <class Stored>
__global__ void __launch_bounds__(most_warps* warp_size, 2)
    hyper_down_kernel(hyper_connection_op op, int tokens, int each, int block_rows, stream_sums out) {
  release_dependents();
  warp_shared& room = dynamic_shared<warp_shared>()[threadIdx.x / warp_size];
  const int first_weight_row = static_cast<int>(blockIdx.x) * block_rows;
  row_range rows{first_weight_row, min(first_weight_row + block_rows, out.stride)};
  down_tile<Stored> tile;
  tile.load(op, rows, room);
  prefetch_l2(op.gain + blockIdx.y * op.shape.width +
              min(8 * static_cast<int>(threadIdx.x), op.shape.width - 1));
  const int first_token = static_cast<int>(blockIdx.z) * each, inputs = min(each, tokens - first_token);
  await_inputs();

  // One loop goes through the batches of each tile in turn. A lone batch stays staged.
#pragma unroll 1
  for (int first = 0; rows.first < rows.end;) {
    if (inputs > batch || rows.first == first_weight_row)
      stage_inputs(tile, room, op, first_token + first, inputs - first, room.squares + first);
    tile.multiply(room, rows.end - rows.first, room.sums[first / batch]);
    first += batch;
    if (first < inputs) continue;
    const row_range done = rows;
    first = 0;
    rows.first += down_rows;
    if (rows.first < rows.end) tile.load(op, rows, room);
    sync_block();
    store_sums(op, done, first_token, inputs, out);
    if (rows.first < rows.end) sync_block();
  }
}

}  // namespace

std::size_t down_shared_bytes(int width) { return ceil_div(width / 8, warp_size) * sizeof(warp_shared); }

void hyper_connection_down(const stream& on, int rows, const hyper_connection_op& op,
                           const stream_sums& out) {
  const int warps = ceil_div(op.shape.width / 8, warp_size);
  // A window of more than eight tokens is split between thread blocks.
  const int each = rows <= 2 * batch ? rows : min(round_up(ceil_div(rows, 2), batch), block_inputs);
  const int parts = ceil_div(rows, each);
  // Each part is one wave of blocks.
  const int block_rows =
      max(ceil_div(out.stride, max(resident_blocks * on.multiprocessors / op.shape.count, 1)), down_rows);
  launch(on,
         with_stored_type(op.down.format,
                          []<class Stored>(Stored) { return entry_point<hyper_down_kernel<Stored>>; }),
         dim3(ceil_div(out.stride, block_rows), op.shape.count, parts), warps * warp_size,
         down_shared_bytes(op.shape.width), op, rows, each, block_rows, out);
}

}  // namespace strata::detail::gpu::decode
