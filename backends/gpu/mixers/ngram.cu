// The n-gram embedding's gate and dilated convolution. The gated value V and the convolution's input M (see
// `ngram_op`) are the value scaled by one number for each token and residual stream, so only those numbers
// pass between the kernels.

#include "gpu/kernels.hpp"
#include "gpu/mixers/rows.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int gate_threads = 512;
constexpr int channel_threads = 256;

/// The convolution reads at most 16 positions back, so the same kernel can write this many tokens to the ring
/// buffer of past inputs without overwriting any that it still reads.
constexpr int safe_rows = history_ring - 16;
static_assert(max_window_rows <= safe_rows);

STRATA_HOST_DEVICE bool keeps_at_once(const window& rows) {
  return rows.kind == pass::decode || rows.rows <= safe_rows;
}

struct stream_scales {
  float gate;    ///< V = gate * value
  float normed;  ///< M = normed * value * conv_gain
};

/// Computes the `stream_scales`, with a thread block for each residual stream of each token.
__global__ void __launch_bounds__(gate_threads) ngram_gate(ngram_op op, stream_scales* scales) {
  enum : int { keys, queries, values, products, sum_count };
  STRATA_SHARED(partial, float[sum_count][gate_threads / warp_size]);
  release_dependents();
  await_inputs();
  const int width = op.streams.width, cell = blockIdx.x * op.streams.count + blockIdx.y;
  const float* key = row_at(op.key, cell, width);
  const float* query = row_at(op.residual, cell, width);
  const float* value = row_at(op.value, blockIdx.x, width);
  float sums[sum_count] = {};
#pragma unroll 5
  for (int i = threadIdx.x; i < width; i += gate_threads) {
    const int channel = blockIdx.y * width + i;
    sums[keys] = fmaf(key[i], key[i], sums[keys]);
    sums[queries] = fmaf(query[i], query[i], sums[queries]);
    sums[values] = fmaf(value[i], value[i], sums[values]);
    sums[products] = fmaf(key[i] * op.key_gain[channel], query[i] * op.query_gain[channel], sums[products]);
  }
#pragma unroll
  for (int s = 0; s < sum_count; ++s) {
    sums[s] = warp_sum(sums[s]);
    if (lane_index() == 0) partial[s][warp_of_thread()] = sums[s];
  }
  sync_block();
  if (warp_of_thread() > 0) return;
#pragma unroll
  for (int s = 0; s < sum_count; ++s)
    sums[s] = warp_sum(lane_index() < gate_threads / warp_size ? partial[s][lane_index()] : 0);

  const auto count = static_cast<float>(width);
  const auto inverse_rms = [&](float squares) { return rsqrtf(squares / count + op.streams.epsilon); };
  const float a = sums[products] * inverse_rms(sums[keys]) * inverse_rms(sums[queries]) / sqrtf(count);
  const float gate = sigmoid(a == 0 ? 0 : copysignf(sqrtf(fmaxf(fabsf(a), 1e-6F)), a));
  if (threadIdx.x == 0) scales[cell] = {gate, gate * inverse_rms(gate * gate * sums[values])};
}

/// One channel of one sequence: V and M for the window's tokens, and the ring buffer of earlier tokens' M.
class ngram_channel {
 public:
  STRATA_DEVICE ngram_channel(const ngram_op& op, const stream_scales* scales, const segment& owner,
                              int channel)
      : op_(op),
        scales_(scales + channel / op.streams.width),
        values_(op.value + channel % op.streams.width),
        ring_(reinterpret_cast<float*>(owner.state + op.state_offset) + channel),
        gain_(op.conv_gain[channel]) {}

  STRATA_DEVICE float gated(int row) const { return scales_[row * op_.streams.count].gate * value(row); }
  STRATA_DEVICE float normed(int row) const {
    return scales_[row * op_.streams.count].normed * value(row) * gain_;
  }
  STRATA_DEVICE float& kept(int position) const {
    return ring_[position % history_ring * op_.streams.total()];
  }

 private:
  STRATA_DEVICE float value(int row) const { return *row_at(values_, row, op_.streams.width); }

  const ngram_op& op_;
  const stream_scales* scales_;
  const float* values_;
  float* ring_;
  float gain_;
};

/// Adds V + SiLU(convolution of M) to the residual, with a thread for each channel of each token.
__global__ void __launch_bounds__(channel_threads)
    ngram_add(window rows, ngram_op op, const stream_scales* scales) {
  release_dependents();
  const int row = blockIdx.x, channel = blockIdx.y * channel_threads + threadIdx.x;
  await_inputs();
  const segment owner = owner_of(rows, row);
  if (channel >= op.streams.total()) return;
  const ngram_channel history(op, scales, owner, channel);
  const int position = position_of(owner, row);
  float& residual = row_at(op.residual, row, op.streams.total())[channel];
  const float before = residual;
  float sum = 0;
#pragma unroll 4
  for (int tap = 0; tap < op.shape.taps; ++tap) {
    const int back = op.shape.dilation * (op.shape.taps - 1 - tap);
    if (back > position) continue;
    const float input =
        row - back >= owner.first_row ? history.normed(row - back) : history.kept(position - back);
    sum = fmaf(op.conv[channel * op.shape.taps + tap], input, sum);
  }
  residual = before + (history.gated(row) + silu(sum));
  if (keeps_at_once(rows)) history.kept(position) = history.normed(row);
}

/// Saves the last tokens' M in the ring buffer, after a prefill too long for `ngram_add` to do so safely.
__global__ void __launch_bounds__(channel_threads)
    ngram_keep(window rows, ngram_op op, const stream_scales* scales) {
  release_dependents();
  await_inputs();
  const int row = rows.rows - 1 - static_cast<int>(blockIdx.x);
  const int channel = blockIdx.y * channel_threads + threadIdx.x;
  if (channel >= op.streams.total()) return;
  const segment owner = rows.segments[0];
  const ngram_channel history(op, scales, owner, channel);
  history.kept(position_of(owner, row)) = history.normed(row);
}

}  // namespace

void run(const stream& on, const window& rows, const ngram_op& op) {
  auto* scales = reinterpret_cast<stream_scales*>(rows.workspace);
  const int spans = ceil_div(op.streams.total(), channel_threads);
  launch(on, entry_point<ngram_gate>, dim3(rows.rows, op.streams.count), dim3(gate_threads), 0, op, scales);
  launch(on, entry_point<ngram_add>, dim3(rows.rows, spans), dim3(channel_threads), 0, rows, op, scales);
  if (!keeps_at_once(rows))
    launch(on, entry_point<ngram_keep>, dim3(min(rows.rows, history_ring), spans), dim3(channel_threads), 0,
           rows, op, scales);
}

std::size_t ngram_workspace(const model_shape& shape, pass /*kind*/, int rows, int /*context*/) {
  return sizeof(stream_scales) * rows * shape.streams.count;
}

}  // namespace strata::detail::gpu
