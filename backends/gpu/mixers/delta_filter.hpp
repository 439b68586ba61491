#pragma once

// The gated delta net's work around the recurrence: the causal convolution, the norms and the gates. A warp
// does it for one head of one token.

#include "gpu/mixers/delta.hpp"

namespace strata::detail::gpu {

/// The convolution is compiled for these two widths. A narrower one is padded with zero weights.
inline constexpr int usual_taps = 4;
inline constexpr int max_taps = 8;

/// One lane's adjacent channels of a head, which is spread over a warp.
template <int Size>
struct alignas(Size / warp_size * sizeof(float)) lane_channels {
  static constexpr int count = Size / warp_size;
  float at[count];

  STRATA_DEVICE static lane_channels load(const float* head) {
    return load_as<lane_channels>(head + lane_index() * count);
  }
  STRATA_DEVICE void store(float* head) const { store_as(head + lane_index() * count, *this); }
  /// The dot product over the whole head, reduced across the warp.
  STRATA_DEVICE float dot(const lane_channels& other) const {
    float sum = 0;
#pragma unroll
    for (int c = 0; c < count; ++c) sum = fmaf(at[c], other.at[c], sum);
    return warp_sum(sum);
  }
};

/// The causal depthwise convolution and SiLU for one head of queries, keys or values. `row` is a token's
/// index within its segment.
template <int Size, int Taps, bool Channels>
class head_filter {
 public:
  using channels = lane_channels<Size>;

  /// Reads only weights, so it may run before `await_inputs`.
  STRATA_DEVICE head_filter(const delta_op& op, int head, int window_rows)
      : op_(op), first_channel_(head * Size), window_rows_(window_rows) {
    const int taps = op.shape.taps;
    const float* weights = op.conv + (first_channel_ + lane_index() * channels::count) * taps;
    if (Taps == usual_taps && taps == usual_taps) {
#pragma unroll
      for (int c = 0; c < channels::count; ++c) {
        const auto four = load_as<float4>(weights + usual_taps * c);
        weights_[3].at[c] = four.x, weights_[2].at[c] = four.y, weights_[1].at[c] = four.z,
        weights_[0].at[c] = four.w;
      }
      return;
    }
#pragma unroll
    for (int back = 0; back < Taps; ++back) {
#pragma unroll
      for (int c = 0; c < channels::count; ++c)
        weights_[back].at[c] = back < taps ? weights[(c + 1) * taps - 1 - back] : 0;
    }
  }

  STRATA_DEVICE void seek(const segment& owner, int row) {
#pragma unroll
    for (int back = 0; back < Taps; ++back) {
      const float* input = row >= back ? fresh(owner, row - back) : kept(owner, row - back);
      inputs_[back] =
          back < op_.shape.taps && owner.position + row >= back ? channels::load(input) : channels{};
    }
  }

  /// A cheaper `seek`, for when the filter is at the previous token: loads only the one new input.
  STRATA_DEVICE void slide(const segment& owner, int row) {
#pragma unroll
    for (int back = Taps - 1; back > 0; --back) inputs_[back] = inputs_[back - 1];
    inputs_[0] = channels::load(fresh(owner, row));
  }

  /// Saves the current token's input in the state's ring buffer, for later windows.
  STRATA_DEVICE void keep(const segment& owner, int row) const { inputs_[0].store(kept(owner, row)); }

  STRATA_DEVICE channels output() const {
    channels sum{};
#pragma unroll
    for (int c = 0; c < channels::count; ++c) {
#pragma unroll
      for (int back = Taps - 1; back >= 0; --back)
        sum.at[c] = fmaf(weights_[back].at[c], inputs_[back].at[c], sum.at[c]);
      sum.at[c] *= fast_sigmoid(sum.at[c]);
    }
    return sum;
  }

 private:
  STRATA_DEVICE const float* fresh(const segment& owner, int row) const {
    if constexpr (Channels) return op_.input_of(owner.first_row + row, first_channel_, window_rows_);
    return row_at(op_.qkv, owner.first_row + row, op_.shape.channels()) + first_channel_;
  }
  STRATA_DEVICE float* kept(const segment& owner, int row) const {
    return delta_state<Size>(op_, owner).inputs(owner.position + row) + first_channel_;
  }

  const delta_op& op_;
  int first_channel_, window_rows_;
  channels weights_[Taps];
  channels inputs_[Taps];
};

/// L2-normalises a query and a key, also divides the query by sqrt(Size), and returns their dot product.
template <int Size>
STRATA_DEVICE float normalise_pair(lane_channels<Size>& query, lane_channels<Size>& key, float epsilon) {
  const float qq = query.dot(query), kk = key.dot(key), kq = key.dot(query);
  const float query_scale = rsqrtf((qq + epsilon) * Size), key_scale = rsqrtf(kk + epsilon);
#pragma unroll
  for (int c = 0; c < lane_channels<Size>::count; ++c) {
    query.at[c] *= query_scale;
    key.at[c] *= key_scale;
  }
  return kq * query_scale * key_scale;
}

STRATA_DEVICE float decay_of(float alpha, float rate) {
  return expf(rate * (alpha > 20 ? alpha : log1pf(expf(alpha))));
}

/// The decay of each key channel of a head. `cell` is token * heads + head.
template <int Size>
STRATA_DEVICE lane_channels<Size> channel_decays(const delta_op& op, int head, int cell) {
  auto decays = lane_channels<Size>::load(row_at(op.alpha, cell, Size));
  const auto biases = lane_channels<Size>::load(op.alpha_bias + head * Size);
#pragma unroll
  for (int c = 0; c < lane_channels<Size>::count; ++c)
    decays.at[c] =
        expf(op.shape.least_log_decay * fast_sigmoid(-op.decay[head] * (decays.at[c] + biases.at[c])));
  return decays;
}

/// The output norm's gain times the output gate, which is sigmoid(z) or SiLU(z).
template <int Size>
STRATA_DEVICE lane_channels<Size> output_gates(const delta_shape& shape, lane_channels<Size> gain,
                                               const lane_channels<Size>& z) {
#pragma unroll
  for (int c = 0; c < lane_channels<Size>::count; ++c)
    gain.at[c] *= (shape.sigmoid_gate ? 1 : z.at[c]) * fast_sigmoid(z.at[c]);
  return gain;
}

/// Returns rms_norm(output) * gates.
template <int Size>
STRATA_DEVICE lane_channels<Size> finish(lane_channels<Size> output, const lane_channels<Size>& gates,
                                         float epsilon) {
  const float scale = rsqrtf(output.dot(output) / Size + epsilon);
#pragma unroll
  for (int c = 0; c < lane_channels<Size>::count; ++c) output.at[c] *= gates.at[c] * scale;
  return output;
}

}  // namespace strata::detail::gpu
