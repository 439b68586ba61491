// The gated delta net for decode, in one launch, with a thread block for each value head of each sequence. A
// block computes its tokens' convolutions and gates, applies the updates that earlier windows logged, runs
// the recurrence token by token while logging the new updates, and then norms and gates the outputs.

#include "gpu/mixers/delta_filter.hpp"

namespace strata::detail::gpu {
namespace {

/// A thread block's shared memory. `log` holds the earlier updates to apply, which are at most one window's.
template <int Size, bool Channels>
struct alignas(16) window_rows {
  delta_entry<Size, Channels> log[max_window_rows];
  float query[max_window_rows][Size];
  float key[max_window_rows][Size];
  float value[max_window_rows][Size];  ///< Overwritten with the recurrence's output.
  float output_gates[max_window_rows][Size];
  delta_gates gates[max_window_rows];
  float decays[max_window_rows][Channels ? Size : 1];
};

/// Computes a token's inputs to the recurrence. Two warps share a token: the one with `pairs` set does its
/// query and key, and the other does its value and gates.
template <int Size, int Taps, bool Channels>
class row_preparer {
 public:
  using channels = lane_channels<Size>;

  /// Reads only weights, so it may run before `await_inputs`.
  STRATA_DEVICE row_preparer(const delta_op& op, int head, int key_head, bool pairs, int rows)
      : op_(op),
        head_(head),
        pairs_(pairs),
        keeps_(!pairs || head == value_head_of(op.shape, key_head, 0)),
        main_(op, pairs ? op.shape.key_heads + key_head : 2 * op.shape.key_heads + head, rows),
        queries_(op, key_head, rows),
        gain_(channels::load(op.gain)),
        rate_(op.decay[head]),
        alpha_bias_(op.alpha_bias[head]) {}

  /// Issues the loads of a token's inputs, which `stage` consumes later.
  STRATA_DEVICE void load(const segment& owner, int row) {
    if (row >= owner.rows) return;
    main_.seek(owner, row);
    if (pairs_) return queries_.seek(owner, row);
    const int cell = (owner.first_row + row) * op_.shape.value_heads + head_;
    z_ = channels::load(op_.z + cell * Size);
    alpha_ = op_.alpha[cell];
    beta_ = op_.beta[cell];
  }

  STRATA_DEVICE void stage(const segment& owner, int row, window_rows<Size, Channels>& staged) const {
    delta_entry<Size, Channels>& entry =
        *delta_state<Size, Channels>(op_, owner).logged(owner.position + row, head_);
    delta_gates& gates = staged.gates[row];
    channels main = main_.output();
    if (keeps_) main_.keep(owner, row);
    if (pairs_) {
      channels query = queries_.output();
      if (keeps_) queries_.keep(owner, row);
      gates.overlap =
          normalise_pair(query, main, Channels ? delta_shape::channel_epsilon : op_.shape.epsilon);
      query.store(staged.query[row]);
      main.store(staged.key[row]);
      main.store(entry.key);
    } else {
      main.store(staged.value[row]);
      output_gates(op_.shape, gain_, z_).store(staged.output_gates[row]);
      if constexpr (Channels) {
        const channels decays =
            channel_decays<Size>(op_, head_, (owner.first_row + row) * op_.shape.value_heads + head_);
        decays.store(staged.decays[row]);
        decays.store(entry.decays);
        gates.decay = 1;
      } else {
        entry.decays[0] = gates.decay = decay_of(alpha_ + alpha_bias_, rate_);
      }
      gates.beta = fast_sigmoid(beta_);
    }
  }

 private:
  const delta_op& op_;
  int head_;
  bool pairs_;
  /// Of the thread blocks that share a key head, only one saves its convolution inputs.
  bool keeps_;
  head_filter<Size, Taps, Channels>
      main_;  ///< The convolution of the keys if `pairs_`, and else of the values.
  head_filter<Size, Taps, Channels> queries_;
  channels gain_, z_{};
  float rate_, alpha_bias_, alpha_ = 0, beta_ = 0;
};

template <int Size, bool Channels>
STRATA_DEVICE void stage_log(window_rows<Size, Channels>& staged, const delta_state<Size, Channels>& state,
                             const segment& owner, int head) {
  const int offset = 16 * static_cast<int>(threadIdx.x);
  if (offset < static_cast<int>(sizeof(delta_entry<Size, Channels>))) {
#pragma unroll 1
    for (int p = owner.applied; p < owner.position; ++p) {
      copy_async16(reinterpret_cast<std::byte*>(&staged.log[p - owner.applied]) + offset,
                   reinterpret_cast<const std::byte*>(state.logged(p, head)) + offset);
    }
  }
  commit_copies();
}

/// The state matrix is only prefetched into L2 until the tokens have been prepared. Not holding it in
/// registers meanwhile lets two thread blocks fit on a multiprocessor.
template <int Size, int Taps, bool Channels>
__global__ void __launch_bounds__(2 * Size, Taps == usual_taps && !Channels ? 2 : 1)
    delta_window(window rows, delta_op op) {
  using channels = lane_channels<Size>;
  constexpr int warps = 2 * Size / warp_size;
  STRATA_SHARED(staged, window_rows<Size, Channels>);
  release_dependents();
  const int head = blockIdx.x, warp = warp_of_thread();
  row_preparer<Size, Taps, Channels> preparer(op, head, key_head_of(op.shape, head), warp % 2 == 0,
                                              rows.rows);
  await_inputs();

  const segment owner = rows.segments[blockIdx.y];
  if (owner.rows == 0) return;
  const delta_state<Size, Channels> state(op, owner);
  delta_tile<Size> tile(threadIdx.x);
  preparer.load(owner, warp / 2);
  stage_log(staged, state, owner, head);
  constexpr int line = 32;
  for (int at = line * static_cast<int>(threadIdx.x); at < Size * Size; at += line * 2 * Size)
    prefetch_l2(state.matrix(head) + at);
#pragma unroll 1
  for (int r = warp / 2; r < owner.rows; r += warps / 2) {
    preparer.stage(owner, r, staged);
    preparer.load(owner, r + warps / 2);
  }
  tile.load(state.matrix(head));
  await_copies<0>();
  sync_block();

#pragma unroll 1
  for (int r = 0; r < owner.position - owner.applied; ++r) tile.replay(staged.log[r]);
  if (owner.applied < owner.position && !owner.provisional) tile.store(state.matrix(head));
#pragma unroll 1
  for (int r = 0; r < owner.rows; ++r) {
    float& value = staged.value[r][tile.column()];
    if constexpr (Channels) tile.fade(staged.decays[r]);
    const auto key = tile.slice_of(staged.key[r]);
    const auto [correction, output] =
        tile.respond(key, tile.slice_of(staged.query[r]), value, staged.gates[r]);
    if (r + 1 < owner.rows) tile.update(key, correction, staged.gates[r].decay);
    if (!tile.leads()) continue;
    value = output;
    state.logged(owner.position + r, head)->correction[tile.column()] = correction;
  }
  sync_block();

#pragma unroll 1
  for (int r = warp; r < owner.rows; r += warps) {
    finish(channels::load(staged.value[r]), channels::load(staged.output_gates[r]), op.shape.epsilon)
        .store(op.out + ((owner.first_row + r) * op.shape.value_heads + head) * Size);
  }
}

}  // namespace

void delta_decode(const stream& on, const window& rows, const delta_op& op) {
  if (op.shape.decays_by_channel())
    return launch(on, entry_point<delta_window<128, usual_taps, true>>,
                  dim3(op.shape.value_heads, rows.segment_count), 2 * 128, 0, rows, op);
  with_head_size(op.shape, [&](auto size) {
    launch(on,
           op.shape.taps <= usual_taps ? entry_point<delta_window<size(), usual_taps, false>>
                                       : entry_point<delta_window<size(), max_taps, false>>,
           dim3(op.shape.value_heads, rows.segment_count), 2 * size(), 0, rows, op);
  });
}

}  // namespace strata::detail::gpu
