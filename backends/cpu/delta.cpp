// The gated delta net, in its recurrent form.

#include <algorithm>

#include "cpu/backend.hpp"
#include "cpu/vectors.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::cpu {
namespace {

constexpr int max_delta_size = 128;

/// One sequence's recurrent state in one layer: the state matrices, the ring buffer of convolution inputs,
/// and the log of recent tokens.
class delta_state {
 public:
  delta_state(const delta_op& op, const segment& owner)
      : shape_(op.shape),
        matrices_(reinterpret_cast<float*>(owner.state + op.state_offset)),
        inputs_(matrix(shape_.value_heads)),
        log_(row_of(inputs_, delta_ring, shape_.channels())) {}

  float* matrix(int head) const { return row_of(matrices_, head, shape_.head_size * shape_.head_size); }
  float* input(int position) const { return row_of(inputs_, position % delta_ring, shape_.channels()); }
  /// One head's log entry for a position: the key, the value, the decay, beta and any decays by channel.
  float* logged(int position, int head) const {
    return row_of(log_, position % delta_ring * shape_.value_heads + head, shape_.logged_floats());
  }

 private:
  delta_shape shape_;
  float *matrices_, *inputs_, *log_;
};

/// Computes one head of the queries, keys or values for all the segment's tokens: the causal convolution,
/// SiLU and, for queries and keys, the L2 norm.
void convolve(const kernel_set& kernels, const delta_op& op, int window_rows, const segment& owner, int head,
              float* mixed) {
  const delta_shape& shape = op.shape;
  const delta_state state(op, owner);
  const int size = shape.head_size;
  const int first = head * size;
  for (int r = 0; r < owner.rows; ++r) {
    const int position = owner.position + r;
    std::copy_n(op.input_of(owner.first_row + r, first, window_rows), size, state.input(position) + first);
    float* out = row_of(mixed, owner.first_row + r, shape.channels()) + first;
    std::fill_n(out, size, 0.0F);
    for (int tap = std::max(0, shape.taps - 1 - position); tap < shape.taps; ++tap) {
      const float* input = state.input(position - (shape.taps - 1 - tap)) + first;
      for (int i = 0; i < size; ++i) out[i] += op.conv[(first + i) * shape.taps + tap] * input[i];
    }
    kernels.sigmoid_gate(out, out, size, out);
    if (head >= 2 * shape.key_heads) continue;
    float length =
        std::sqrt(dot(out, out, size) + (shape.decays_by_channel() ? shape.channel_epsilon : shape.epsilon));
    if (head < shape.key_heads) length *= std::sqrt(static_cast<float>(size));
    for (int i = 0; i < size; ++i) out[i] /= length;
  }
}

float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

/// `cell` is token * heads + head.
void channel_decays(const kernel_set& kernels, const delta_op& op, int head, int cell, float* out) {
  const int size = op.shape.head_size;
  float bounds[max_delta_size];
  std::fill_n(bounds, size, op.shape.least_log_decay);
  for (int i = 0; i < size; ++i)
    out[i] = -op.decay[head] * (row_of(op.alpha, cell, size)[i] + row_of(op.alpha_bias, head, size)[i]);
  kernels.sigmoid_gate(out, bounds, size, out);
  kernels.exponentials(out, size, 0, 1, out);
}

void recur(const kernel_set& kernels, const delta_op& op, pass kind, const segment& owner, int head,
           const float* mixed) {
  const delta_shape& shape = op.shape;
  const delta_state state(op, owner);
  const int size = shape.head_size;
  const int key_head =
      shape.heads_grouped ? head / (shape.value_heads / shape.key_heads) : head % shape.key_heads;

  float* matrix = state.matrix(head);
  alignas(64) float tentative[max_delta_size * max_delta_size];
  const auto work_on_copy = [&] {
    std::copy_n(matrix, size * size, tentative);
    matrix = tentative;
  };
  if (owner.provisional) work_on_copy();
  const auto apply = [&](const float* logged, const float* query, float* out) {
    kernels.update_delta({matrix, size, logged, logged + size, query, logged[2 * size], logged[2 * size + 1],
                          out, shape.decays_by_channel() ? logged + 2 * size + 4 : nullptr});
  };
  for (int position = owner.applied; position < owner.position; ++position) {
    float unused[max_delta_size];
    apply(state.logged(position, head), state.logged(position, head), unused);
  }
  if (kind == pass::decode && !owner.provisional) work_on_copy();

  for (int r = 0; r < owner.rows; ++r) {
    const float* qkv = row_of(mixed, owner.first_row + r, shape.channels());
    const int at = (owner.first_row + r) * shape.value_heads + head;
    float* logged = state.logged(owner.position + r, head);
    std::copy_n(row_of(qkv, shape.key_heads + key_head, size), size, logged);
    std::copy_n(row_of(qkv, 2 * shape.key_heads + head, size), size, logged + size);
    if (shape.decays_by_channel()) {
      logged[2 * size] = 1;
      channel_decays(kernels, op, head, at, logged + 2 * size + 4);
    } else {
      logged[2 * size] = std::exp(op.decay[head] * softplus(op.alpha[at] + op.alpha_bias[head]));
    }
    logged[2 * size + 1] = sigmoid(op.beta[at]);

    float* out = row_of(op.out, at, size);
    const float* z = row_of(op.z, at, size);
    apply(logged, row_of(qkv, key_head, size), out);
    normalise(out, op.gain, size, shape.epsilon, out);
    (shape.sigmoid_gate ? kernels.sigmoid_gate : kernels.swiglu)(z, out, size, out);
  }
}

}  // namespace

void backend::run(const window& rows, const delta_op& op) {
  const delta_shape& shape = op.shape;
  float* mixed = workspace_floats(rows, static_cast<std::size_t>(rows.rows) * shape.channels());
  for (int s = 0; s < rows.segment_count; ++s) {
    const segment& owner = rows.segments[s];
    if (owner.rows == 0) continue;
    pool_.for_each(shape.channels() / shape.head_size,
                   [&](int head) { convolve(kernels(), op, rows.rows, owner, head, mixed); });
    pool_.for_each(shape.value_heads, [&](int head) { recur(kernels(), op, rows.kind, owner, head, mixed); });
  }
}

}  // namespace strata::detail::cpu
