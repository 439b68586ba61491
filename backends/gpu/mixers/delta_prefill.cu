// The gated delta net for prefill, in three kernels. Only the recurrence is serial over tokens, so the
// convolutions and gates run in parallel before it, and the output norm after it. The first kernel stores the
// values in `out`, and the recurrence overwrites them with its outputs.

#include "gpu/kernels.hpp"
#include "gpu/mixers/delta_filter.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int block_warps = 4;
constexpr int block_threads = block_warps * warp_size;
constexpr int filtered_rows = 16;  ///< The tokens that one warp of `delta_prepare` convolves.

/// A thread block of the recurrence that had to wait for another would take as long again. So this many must
/// fit in a multiprocessor's registers, and in a GeForce's shared memory.
[[maybe_unused]] constexpr int resident_blocks = 3;
template <bool Channels>
constexpr int staged_rows = Channels ? 8 : 11;

/// The workspace: each token's normalised queries and keys, with any decays by channel, and its gates for
/// each value head.
struct prepared_rows {
  float* pairs;
  delta_gates* gates;
};

/// The vectors that a key head has in `prepared_rows::pairs`.
template <bool Channels>
constexpr int head_vectors = Channels ? 3 : 2;

template <bool Channels>
STRATA_HOST_DEVICE int pair_width(const delta_shape& shape) {
  return head_vectors<Channels> * shape.key_heads * shape.head_size;
}
std::size_t pair_bytes(const delta_shape& shape, int rows) {
  return aligned(sizeof(float) * rows *
                 (shape.decays_by_channel() ? pair_width<true>(shape) : pair_width<false>(shape)));
}

/// Asks L2 for a head's inputs to the convolution, since a warp reads them only one token ahead.
template <int Size>
STRATA_DEVICE void prefetch_inputs(const delta_op& op, const segment& owner, int head, int first, int end) {
  constexpr int line = 32, lines = Size / line;
  const float* start = op.input_of(owner.first_row, head * Size, owner.rows);
  const std::ptrdiff_t stride = op.input_of(owner.first_row + 1, head * Size, owner.rows) - start;
  for (int i = lane_index(); i < (end - first) * lines; i += warp_size)
    prefetch_l2(start + (first + i / lines) * stride + i % lines * line);
}

template <int Size, int Taps, bool Channels>
STRATA_DEVICE void prepare_key_head(const delta_op& op, const segment& owner, const prepared_rows& prepared,
                                    int key_head, int first, int end) {
  const delta_shape& shape = op.shape;
  head_filter<Size, Taps, Channels> queries(op, key_head, owner.rows),
      keys(op, shape.key_heads + key_head, owner.rows);
  prefetch_inputs<Size>(op, owner, key_head, first, end);
  prefetch_inputs<Size>(op, owner, shape.key_heads + key_head, first, end);
  queries.seek(owner, first);
  keys.seek(owner, first);
  const int own_row = first + lane_index();
  float own_overlap = 0;
  for (int row = first; row < end; ++row) {
    auto query = queries.output(), key = keys.output();
    queries.slide(owner, min(row + 1, end - 1));
    keys.slide(owner, min(row + 1, end - 1));
    const float overlap = normalise_pair(query, key, Channels ? delta_shape::channel_epsilon : shape.epsilon);
    float* pair =
        row_at(prepared.pairs, row, pair_width<Channels>(shape)) + head_vectors<Channels> * key_head * Size;
    query.store(pair);
    key.store(pair + Size);
    if constexpr (Channels)
      channel_decays<Size>(op, key_head, row * shape.value_heads + key_head).store(pair + 2 * Size);
    if (row == own_row) own_overlap = overlap;
  }
  for (int index = 0; own_row < end && index < shape.value_heads / shape.key_heads; ++index) {
    const int head = value_head_of(shape, key_head, index);
    const int cell = own_row * shape.value_heads + head;
    prepared.gates[cell] = {Channels ? 1 : decay_of(op.alpha[cell] + op.alpha_bias[head], op.decay[head]),
                            fast_sigmoid(op.beta[cell]), own_overlap};
  }
}

/// Computes the convolutions, norms and gates. A warp takes one key head or one value head of 16 tokens. It
/// does not call `release_dependents`: if the recurrence's few thread blocks started early, they would crowd
/// onto the multiprocessors that came free first.
template <int Size, int Taps, bool Channels>
__global__ void __launch_bounds__(block_threads)
    delta_prepare(window rows, delta_op op, prepared_rows prepared) {
  await_inputs();
  const delta_shape& shape = op.shape;
  const segment owner = rows.segments[0];
  const int first = blockIdx.x * filtered_rows, end = min(first + filtered_rows, rows.rows);
  const int task = blockIdx.y * block_warps + warp_of_thread();
  const int head = task - shape.key_heads;
  if (head < 0) {
    prepare_key_head<Size, Taps, Channels>(op, owner, prepared, task, first, end);
  } else if (head < shape.value_heads) {
    head_filter<Size, Taps, Channels> values(op, 2 * shape.key_heads + head, owner.rows);
    prefetch_inputs<Size>(op, owner, 2 * shape.key_heads + head, first, end);
    values.seek(owner, first);
#pragma unroll 4
    for (int row = first; row < end; ++row) {
      const auto value = values.output();
      values.slide(owner, min(row + 1, end - 1));
      value.store(row_at(op.out, row * shape.value_heads + head, Size));
    }
  }
}

/// One token's inputs to a thread block of the recurrence, in shared memory.
template <int Size, bool Channels>
struct staged_row {
  static constexpr int columns = Size < 64 ? Size : 64;
  static constexpr int threads = columns / 4 * delta_tile<Size>::lanes;

  float query[Size];
  float key[Channels ? 2 * Size : Size];  ///< With `Channels`, the decays follow it.
  float value[columns];
  delta_gates gates;
};

/// Copies tokens' inputs into shared memory asynchronously. Each thread copies the same 16 bytes of each
/// token.
template <int Size, bool Channels>
class row_stager {
 public:
  STRATA_DEVICE row_stager(const delta_op& op, const prepared_rows& prepared, int head, int first_column)
      : offset_(4 * static_cast<int>(threadIdx.x)) {
    const delta_shape& shape = op.shape;
    constexpr int vectors = head_vectors<Channels> * Size;
    if (offset_ < vectors) {
      source_ = prepared.pairs + key_head_of(shape, head) * vectors + offset_;
      stride_ = pair_width<Channels>(shape);
    } else if (offset_ < vectors + staged_row<Size, Channels>::columns) {
      source_ = op.out + head * Size + first_column + offset_ - vectors;
      stride_ = shape.value_heads * Size;
    } else {
      source_ = reinterpret_cast<const float*>(prepared.gates + head);
      stride_ = 4 * shape.value_heads;
    }
  }

  /// Starts to copy the next `staged_rows` tokens, or `left` tokens if fewer remain.
  STRATA_DEVICE void fetch(staged_row<Size, Channels>* to, int left) {
    if (offset_ * sizeof(float) < sizeof(staged_row<Size, Channels>)) {
#pragma unroll
      for (int r = 0; r < staged_rows<Channels>; ++r, source_ += stride_)
        if (r < left) copy_async16(reinterpret_cast<float*>(to + r) + offset_, source_);
    }
    commit_copies();
  }

 private:
  const float* source_;
  int offset_;
  std::ptrdiff_t stride_;
};

/// The recurrence. A thread block takes up to 64 columns of one head's state matrix, and keeps them in
/// registers from the first token to the last.
template <int Size, bool Channels>
__global__ void __launch_bounds__((staged_row<Size, Channels>::threads), resident_blocks)
    delta_recur(window rows, delta_op op, prepared_rows prepared) {
  // A double buffer. The loop loads the next token's key ahead, so each side has a spare, unused entry.
  STRATA_SHARED(staged, staged_row<Size, Channels>[2][staged_rows<Channels> + 1]);
  release_dependents();
  await_inputs();
  const int head = blockIdx.x;
  const segment owner = rows.segments[0];
  const delta_state<Size, Channels> state(op, owner);
  row_stager<Size, Channels> stager(op, prepared, head, blockIdx.y * staged_row<Size, Channels>::columns);
  stager.fetch(staged[0], rows.rows);
  delta_tile<Size> tile(blockIdx.y * staged_row<Size, Channels>::threads + threadIdx.x);
  tile.load(state.matrix(head));
  for (int p = owner.applied; p < owner.position; ++p) tile.replay(*state.logged(p, head));

  const int column = tile.column() % staged_row<Size, Channels>::columns;
  float* out = op.out + head * Size + tile.column();
  for (int left = rows.rows, side = 0; left > 0; left -= staged_rows<Channels>, side ^= 1) {
    await_copies<0>();
    sync_block();
    stager.fetch(staged[side ^ 1], left - staged_rows<Channels>);
    const staged_row<Size, Channels>* row = staged[side];
    auto key = tile.slice_of(row->key);
#pragma unroll 1
    for (int r = min(left, staged_rows<Channels>); r > 0; --r, ++row) {
      const auto next_key = tile.slice_of(row[1].key);
      delta_gates gates = row->gates;
      if constexpr (Channels) {
        tile.fade(row->key + Size);
        gates.decay = 1;  // As a constant, it costs no multiplication.
      }
      const auto [correction, output] =
          tile.respond(key, tile.slice_of(row->query), row->value[column], gates);
      tile.update(key, correction, gates.decay);
      if (tile.leads()) *out = output;
      out += op.shape.value_heads * Size;
      key = next_key;
    }
  }
  tile.store(state.matrix(head));
}

/// Norms and gates the outputs, with a thread block for each token and a warp for each head in turn. It also
/// saves the last tokens' convolution inputs in the state's ring buffer.
template <int Size, bool Channels>
__global__ void __launch_bounds__(2 * block_threads) delta_finish(window rows, delta_op op) {
  using channels = lane_channels<Size>;
  release_dependents();
  await_inputs();
  const delta_shape& shape = op.shape;
  const int row = blockIdx.x;
  const channels gain = channels::load(op.gain);
  for (int head = warp_of_thread(); head < shape.value_heads; head += 2 * block_warps) {
    float* out = row_at(op.out, row * shape.value_heads + head, Size);
    const channels z = channels::load(row_at(op.z, row * shape.value_heads + head, Size));
    finish(channels::load(out), output_gates(shape, gain, z), shape.epsilon).store(out);
  }
  if (rows.rows - row >= shape.taps) return;
  const segment owner = rows.segments[0];
  float* ring = delta_state<Size>(op, owner).inputs(owner.position + row);
  const float* inputs = row_at(op.qkv, row, shape.channels());
  for (int c = 4 * threadIdx.x; c < shape.channels(); c += 8 * block_threads)
    store_as(ring + c, load_as<float4>(Channels ? op.input_of(row, c, rows.rows) : inputs + c));
}

template <int Size, bool Channels>
void run_prefill(const stream& on, const window& rows, const delta_op& op) {
  const delta_shape& shape = op.shape;
  const prepared_rows prepared{reinterpret_cast<float*>(rows.workspace),
                               reinterpret_cast<delta_gates*>(rows.workspace + pair_bytes(shape, rows.rows))};
  constexpr int most_taps = Channels ? usual_taps : max_taps;
  launch(on,
         shape.taps <= usual_taps ? entry_point<delta_prepare<Size, usual_taps, Channels>>
                                  : entry_point<delta_prepare<Size, most_taps, Channels>>,
         dim3(ceil_div(rows.rows, filtered_rows), ceil_div(shape.key_heads + shape.value_heads, block_warps)),
         dim3(block_threads), 0, rows, op, prepared);
  launch(on, entry_point<delta_recur<Size, Channels>>,
         dim3(shape.value_heads, Size / staged_row<Size, Channels>::columns),
         dim3(staged_row<Size, Channels>::threads), 0, rows, op, prepared);
  launch(on, entry_point<delta_finish<Size, Channels>>, dim3(rows.rows), dim3(2 * block_threads), 0, rows,
         op);
}

}  // namespace

void run(const stream& on, const window& rows, const delta_op& op) {
  if (rows.kind == pass::decode) return delta_decode(on, rows, op);
  if (op.shape.decays_by_channel()) return run_prefill<128, true>(on, rows, op);
  with_head_size(op.shape, [&](auto size) { run_prefill<size(), false>(on, rows, op); });
}

std::size_t delta_workspace(const model_shape& shape, pass kind, int rows, int /*context*/) {
  if (kind == pass::decode) return 0;
  return pair_bytes(shape.delta, rows) + sizeof(delta_gates) * rows * shape.delta.value_heads;
}

}  // namespace strata::detail::gpu
