// Kernels that add the pending update to the residual and take its RMS norms. A block handles one stream of
// one token, and a thread four columns at a time.

#include "gpu/residual_add.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int most_threads = 1024;

/// The block size sets the order of a float sum, so it must depend on the width alone.
int threads_for(int width) { return min(round_up(width / 4, warp_size), most_threads); }

STRATA_DEVICE int first_column() { return 4 * static_cast<int>(threadIdx.x); }
STRATA_DEVICE int column_step() { return 4 * static_cast<int>(blockDim.x); }

STRATA_DEVICE float4 four_at(const float* from) { return *reinterpret_cast<const float4*>(from); }
STRATA_DEVICE float4& four_at(float* from) { return *reinterpret_cast<float4*>(from); }

STRATA_DEVICE float add_squares(float sum, float4 x) {
  return fmaf(x.w, x.w, fmaf(x.z, x.z, fmaf(x.y, x.y, fmaf(x.x, x.x, sum))));
}

STRATA_DEVICE float4 normed(float4 x, float scale, float4 gain) {
  return {x.x * scale * gain.x, x.y * scale * gain.y, x.z * scale * gain.z, x.w * scale * gain.w};
}

/// Returns 1 / RMS of `count` values, given each thread's partial sum of squares. Its shared memory is not
/// guarded against reuse, so each call within a kernel must have another `Call` number.
template <int Call = 0>
STRATA_DEVICE float inverse_rms(float squares, int count, float epsilon) {
  STRATA_SHARED(of_warp, float[most_threads / warp_size]);
  squares = warp_sum(squares);
  if (lane_index() == 0) of_warp[threadIdx.x / warp_size] = squares;
  sync_block();
  squares = warp_sum(lane_index() * warp_size < static_cast<int>(blockDim.x) ? of_warp[lane_index()] : 0.0F);
  return 1 / sqrtf(squares / static_cast<float>(count) + epsilon);
}

/// Adds the pending update to four columns of stream blockIdx.y of token blockIdx.x, and returns the sums.
STRATA_DEVICE float4 add_pending(const stream_shape& shape, float* residual, const residual_update& update,
                                 int column) {
  const std::size_t stream_index = std::size_t{blockIdx.x} * shape.count + blockIdx.y;
  float4& stored = four_at(residual + stream_index * shape.width + column);
  float4 x = stored;
  if (!update.values) return x;
  const float weight = update.scale * (update.weights ? update.weights[stream_index] : 1.0F);
  const float4 pending = four_at(update.values + std::size_t{blockIdx.x} * shape.width + column);
  x = added(x, weight, pending);
  stored = x;
  return x;
}

__global__ void __launch_bounds__(most_threads) add_residual_kernel(add_residual_op op) {
  release_dependents();
  await_inputs();
  for (int column = first_column(); column < op.shape.width; column += column_step()) {
    add_pending(op.shape, op.residual, op.update, column);
  }
}

/// Returns 1 / RMS of a row, of which `four(column)` gives four values.
template <int Call, class Four>
STRATA_DEVICE float inverse_rms_of(const stream_shape& shape, const Four& four) {
  float squares = 0;
  for (int column = first_column(); column < shape.width; column += column_step())
    squares = add_squares(squares, four(column));
  return inverse_rms<Call>(squares, shape.width, shape.epsilon);
}

/// Each norm reads the row again, from the cache.
STRATA_DEVICE void add_post_normed(const add_residual_op& op) {
  const post_norms& post = op.post;
  const std::size_t row = std::size_t{blockIdx.x} * op.shape.width;
  const auto values = [&](int column) { return four_at(op.update.values + row + column); };
  const auto other = [&](int column) { return four_at(post.other + row + column); };
  const float values_scale = post.other ? inverse_rms_of<0>(op.shape, values) : 0;
  const float other_scale = post.other ? inverse_rms_of<1>(op.shape, other) : 0;
  const auto joined = [&](int column) {
    if (!post.other) return values(column);
    return added(normed(values(column), values_scale, four_at(post.values_gain + column)), 1,
                 normed(other(column), other_scale, four_at(post.other_gain + column)));
  };
  const float scale = inverse_rms_of<2>(op.shape, joined);
  for (int column = first_column(); column < op.shape.width; column += column_step()) {
    float4& stored = four_at(op.residual + row + column);
    const float4 sum =
        added(stored, op.update.scale, normed(joined(column), scale, four_at(post.gain + column)));
    const float factor = post.output_scale;
    stored = {sum.x * factor, sum.y * factor, sum.z * factor, sum.w * factor};
  }
}

__global__ void __launch_bounds__(most_threads) add_post_normed_kernel(add_residual_op op) {
  release_dependents();
  await_inputs();
  add_post_normed(op);
}

/// A thread's first four columns, which in most models are its only ones, stay in registers.
template <bool Extras>
STRATA_DEVICE void norm(const norm_op& op) {
  const int width = op.shape.width;
  const int first = first_column();
  const float4 gain = first < width ? four_at(op.gain + first) : float4{};
  const float4 kept = first < width ? add_pending(op.shape, op.residual, op.update, first) : float4{};
  float squares = add_squares(0, kept);
  for (int column = first + column_step(); column < width; column += column_step()) {
    squares = add_squares(squares, add_pending(op.shape, op.residual, op.update, column));
  }
  const float scale = inverse_rms<3>(squares, width, op.shape.epsilon);

  const std::size_t row = std::size_t{blockIdx.x} * width;
  if (first < width) four_at(op.out + row + first) = normed(kept, scale, gain);
  for (int column = first + column_step(); column < width; column += column_step()) {
    four_at(op.out + row + column) =
        normed(four_at(op.residual + row + column), scale, four_at(op.gain + column));
  }
  if constexpr (Extras) {
#pragma unroll
    for (const extra_norm& extra : op.extras) {
      for (int column = first; extra.out && column < width; column += column_step()) {
        four_at(extra.out + row + column) =
            normed(four_at(op.residual + row + column), scale * extra.scale, four_at(extra.gain + column));
      }
    }
  }
}

template <bool Extras>
__global__ void __launch_bounds__(most_threads) norm_kernel(norm_op op) {
  release_dependents();
  if (first_column() < op.shape.width) prefetch_l2(op.gain + first_column());
  await_inputs();
  norm<Extras>(op);
}

/// A thread norms the columns that it has just added to, so no barrier is needed in between.
__global__ void __launch_bounds__(most_threads) add_and_norm_kernel(add_residual_op add, norm_op op) {
  release_dependents();
  if (first_column() < op.shape.width) prefetch_l2(op.gain + first_column());
  await_inputs();
  add_post_normed(add);
  norm<true>(op);
}

/// Returns M[i][j] of a `sinkhorn_connection_op` in lane 4i + j, and again in the lane 16 further on. The
/// lane passes that entry's logit.
STRATA_DEVICE float sinkhorn(const sinkhorn_connection_op& op, float logit) {
  const auto sum_over = [](float value, int apart) {
    value += shuffle_xor(value, apart);
    return value + shuffle_xor(value, 2 * apart);
  };
  float greatest = fmaxf(logit, shuffle_xor(logit, 1));
  greatest = fmaxf(greatest, shuffle_xor(greatest, 2));
  float m = exact_exp(logit - greatest);
  m = m / sum_over(m, 1) + op.epsilon;
#pragma unroll 1
  for (int round = 0; round < op.rounds; ++round) {
    if (round > 0) m *= fast_reciprocal(sum_over(m, 1) + op.epsilon);
    m *= fast_reciprocal(sum_over(m, 4) + op.epsilon);
  }
  return m;
}

/// A block takes one token. Its first warp computes the mixing weights for all.
__global__ void __launch_bounds__(most_threads) sinkhorn_connection_kernel(sinkhorn_connection_op op) {
  constexpr int n = sinkhorn_connection_op::streams;
  STRATA_SHARED(reads, float[n]);
  STRATA_SHARED(mixing, float[n * n]);
  release_dependents();
  await_inputs();
  const std::size_t row = blockIdx.x;
  const int width = op.shape.width, lane = lane_index();
  float* streams = op.residual + row * op.shape.total();
  float* out = op.out + row * width;
  if (op.mixes) {
    const stream_shape whole{op.shape.total(), 1, 0, op.shape.epsilon};
    const float scale = inverse_rms_of<0>(whole, [&](int column) { return four_at(streams + column); });
    if (threadIdx.x < warp_size) {
      const auto z = [&](int i) {
        return op.mixes[row * op.mix_count + i] * scale * op.scales[min(i / n, 2)] + op.bases[i];
      };
      const float gate = sigmoid(z(lane % (2 * n))), m = sinkhorn(op, z(2 * n + lane % (n * n)));
      if (lane < n) reads[lane] = gate + op.epsilon;
      if (lane / n == 1) op.out_weights[row * n + lane - n] = 2 * gate;
      if (lane < n * n) mixing[lane] = m;
    }
    sync_block();
  }

  const float scale = inverse_rms_of<1>(op.shape, [&](int column) {
    float4 x[n], sum{};
#pragma unroll
    for (int i = 0; i < n; ++i) x[i] = four_at(streams + i * width + column);
#pragma unroll
    for (int j = 0; j < n; ++j) {
      sum = added(sum, op.mixes ? reads[j] : 1.0F / n, x[j]);
      if (!op.mixes) continue;
      float4 mixed{};
#pragma unroll
      for (int i = 0; i < n; ++i) mixed = added(mixed, mixing[i * n + j], x[i]);
      four_at(streams + j * width + column) = mixed;
    }
    four_at(out + column) = sum;
    return sum;
  });
  for (int column = first_column(); column < width; column += column_step())
    four_at(out + column) = normed(four_at(out + column), scale, four_at(op.gain + column));
}

/// blockIdx.z selects the half of the output: 0 for the embedding, and 1 for the residual.
__global__ void __launch_bounds__(most_threads) draft_input_kernel(draft_input_op op) {
  release_dependents();
  await_inputs();
  const int width = op.shape.width;
  const std::size_t row = blockIdx.x;
  const std::size_t stream_index = row * op.shape.count + blockIdx.y;
  const bool embedding = blockIdx.z == 0;
  const float* x = embedding ? op.embedding + row * width : op.residual + stream_index * width;
  const float* gain = embedding ? op.embedding_gain : op.residual_gain + std::size_t{blockIdx.y} * width;

  const bool all_streams = !embedding && !op.by_stream;
  const float* span = all_streams ? op.residual + row * op.shape.total() : x;
  const int count = all_streams ? op.shape.total() : width;
  float squares = 0;
  for (int column = first_column(); column < count; column += column_step()) {
    squares = add_squares(squares, four_at(span + column));
  }
  const float scale = inverse_rms(squares, count, op.shape.epsilon);

  float* out = op.out + (2 * stream_index + blockIdx.z) * width;
  for (int column = first_column(); column < width; column += column_step()) {
    four_at(out + column) = normed(four_at(x + column), scale, four_at(gain + column));
  }
}

}  // namespace

void run(const stream& on, const window& rows, const add_residual_op& op) {
  if (!op.update.values) return;
  launch(on, op.post.gain ? entry_point<add_post_normed_kernel> : entry_point<add_residual_kernel>,
         dim3(rows.rows, op.shape.count), threads_for(op.shape.width), 0, op);
}

void run(const stream& on, const window& rows, const norm_op& op) {
  launch(on, op.extras[0].out ? entry_point<norm_kernel<true>> : entry_point<norm_kernel<false>>, rows.rows,
         threads_for(op.shape.width), 0, op);
}

void add_and_norm(const stream& on, const window& rows, const add_residual_op& add, const norm_op& op) {
  launch(on, entry_point<add_and_norm_kernel>, rows.rows, threads_for(op.shape.width), 0, add, op);
}

void run(const stream& on, const window& rows, const sinkhorn_connection_op& op) {
  launch(on, entry_point<sinkhorn_connection_kernel>, rows.rows, threads_for(op.shape.width), 0, op);
}

void run(const stream& on, const window& rows, const draft_input_op& op) {
  launch(on, entry_point<draft_input_kernel>, dim3(rows.rows, op.shape.count, 2), threads_for(op.shape.width),
         0, op);
}

}  // namespace strata::detail::gpu
