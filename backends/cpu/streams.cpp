// The operations that read and write the residual streams.

#include <algorithm>

#include "cpu/backend.hpp"
#include "cpu/vectors.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/quant/decode.hpp"

namespace strata::detail::cpu {
namespace {

void add_pending(const stream_shape& shape, float* residual, const residual_update& update, int row) {
  if (!update.values) return;
  for (int s = 0; s < shape.count; ++s) {
    const float weight = update.scale * (update.weights ? update.weights[row * shape.count + s] : 1);
    add_scaled(row_of(residual, row * shape.count + s, shape.width), weight,
               row_of(update.values, row, shape.width), shape.width);
  }
}

void add_post_normed(const add_residual_op& op, int row) {
  const int width = op.shape.width;
  const post_norms& post = op.post;
  const float* values = row_of(op.update.values, row, width);
  std::vector<float> sum(values, values + width);
  if (post.other) {
    const float* other = row_of(post.other, row, width);
    const float scale = inverse_rms(other, width, op.shape.epsilon);
    normalise(values, post.values_gain, width, op.shape.epsilon, sum.data());
    for (int i = 0; i < width; ++i) sum[i] += other[i] * scale * post.other_gain[i];
  }
  normalise(sum.data(), post.gain, width, op.shape.epsilon, sum.data());
  float* residual = row_of(op.residual, row, width);
  for (int i = 0; i < width; ++i) residual[i] = (residual[i] + op.update.scale * sum[i]) * post.output_scale;
}

void normalise_streams(const stream_shape& shape, const float* x, const float* gain, float* out) {
  for (int at = 0; at < shape.total(); at += shape.width)
    normalise(x + at, gain + at, shape.width, shape.epsilon, out + at);
}

constexpr int sinkhorn_streams = sinkhorn_connection_op::streams;
using stream_mixing = float[sinkhorn_streams][sinkhorn_streams];

/// Turns `logits` into a nearly doubly stochastic matrix.
void sinkhorn(const sinkhorn_connection_op& op, const float* logits, stream_mixing& m) {
  constexpr int n = sinkhorn_streams;
  const auto divide_by_sums = [&](auto entry, float epsilon) {
    for (int line = 0; line < n; ++line) {
      float sum = 0;
      for (int k = 0; k < n; ++k) sum += entry(line, k);
      for (int k = 0; k < n; ++k) entry(line, k) /= sum + epsilon;
    }
  };
  const auto in_row = [&](int i, int j) -> float& { return m[i][j]; };
  const auto in_column = [&](int j, int i) -> float& { return m[i][j]; };
  for (int i = 0; i < n; ++i) {
    const float* row = row_of(logits, i, n);
    for (int j = 0; j < n; ++j) m[i][j] = std::exp(row[j] - *std::max_element(row, row + n));
  }
  divide_by_sums(in_row, 0);
  for (auto& row : m)
    for (float& value : row) value += op.epsilon;
  for (int round = 0; round < op.rounds; ++round) {
    if (round > 0) divide_by_sums(in_row, op.epsilon);
    divide_by_sums(in_column, op.epsilon);
  }
}

void connect_streams(const sinkhorn_connection_op& op, int row) {
  constexpr int n = sinkhorn_streams;
  const int width = op.shape.width;
  float* streams = row_of(op.residual, row, op.shape.total());
  float* out = row_of(op.out, row, width);
  float z[sinkhorn_connection_op::mix_count];
  if (op.mixes) {
    const float scale = inverse_rms(streams, op.shape.total(), op.shape.epsilon);
    const float* mixes = row_of(op.mixes, row, op.mix_count);
    for (int i = 0; i < op.mix_count; ++i)
      z[i] = mixes[i] * scale * op.scales[std::min(i / n, 2)] + op.bases[i];
  }
  std::fill_n(out, width, 0.0F);
  for (int i = 0; i < n; ++i)
    add_scaled(out, op.mixes ? sigmoid(z[i]) + op.epsilon : 1.0F / n, row_of(streams, i, width), width);
  normalise(out, op.gain, width, op.shape.epsilon, out);
  if (!op.mixes) return;

  stream_mixing m;
  sinkhorn(op, z + 2 * n, m);
  const std::vector<float> old(streams, streams + op.shape.total());
  std::fill_n(streams, op.shape.total(), 0.0F);
  for (int j = 0; j < n; ++j) {
    op.out_weights[row * n + j] = 2 * sigmoid(z[n + j]);
    for (int i = 0; i < n; ++i)
      add_scaled(row_of(streams, j, width), m[i][j], row_of(old.data(), i, width), width);
  }
}

/// The gate, from 0 to 1, that scales the n-gram value before it is added to one residual stream.
float ngram_gate(const ngram_op& op, int row, int stream) {
  const auto [width, count, rank, epsilon] = op.streams;
  const float* key = row_of(op.key, row * count + stream, width);
  const float* query = row_of(op.residual, row * count + stream, width);
  float sum = 0;
  for (int i = 0, at = stream * width; i < width; ++i, ++at)
    sum += key[i] * op.key_gain[at] * query[i] * op.query_gain[at];
  const float match = sum * inverse_rms(key, width, epsilon) * inverse_rms(query, width, epsilon) /
                      std::sqrt(static_cast<float>(width));
  const float root = std::sqrt(std::max(std::abs(match), 1e-6F));
  return sigmoid(match == 0 ? 0 : std::copysign(root, match));
}

void add_ngrams(const ngram_op& op, const segment& owner, int stream) {
  const int width = op.streams.width;
  const int first = stream * width;
  const auto history = [&](int position) {
    auto* ring = reinterpret_cast<float*>(owner.state + op.state_offset);
    return row_of(ring, position % history_ring, op.streams.total()) + first;
  };
  std::vector<float> value(width);
  for (int r = 0; r < owner.rows; ++r) {
    const int row = owner.first_row + r;
    const int position = owner.position + r;
    const float gate = ngram_gate(op, row, stream);
    for (int i = 0; i < width; ++i) value[i] = gate * row_of(op.value, row, width)[i];
    normalise(value.data(), op.conv_gain + first, width, op.streams.epsilon, history(position));
    float* residual = row_of(op.residual, row, op.streams.total()) + first;
    for (int i = 0; i < width; ++i) {
      float sum = 0;
      for (int tap = 0; tap < op.shape.taps; ++tap) {
        const int source = position - op.shape.dilation * (op.shape.taps - 1 - tap);
        if (source >= 0) sum += op.conv[(first + i) * op.shape.taps + tap] * history(source)[i];
      }
      residual[i] += value[i] + silu(sum);
    }
  }
}

}  // namespace

void backend::run(const window& rows, const embed_op& op) {
  pool_.for_each(rows.rows, [&](int row) {
    float* out = row_of(op.out, row, op.width * op.copies);
    decode_row(op.format, op.packed + row * bytes_of(op.format, op.width), op.width, out);
    for (int i = 0; i < op.width; ++i) out[i] *= op.scale;
    for (int copy = 1; copy < op.copies; ++copy) std::copy_n(out, op.width, out + copy * op.width);
  });
}

void backend::run(const window& rows, const add_residual_op& op) {
  if (!op.update.values) return;
  pool_.for_each(rows.rows, [&](int row) {
    if (op.post.gain) return add_post_normed(op, row);
    add_pending(op.shape, op.residual, op.update, row);
  });
}

void backend::run(const window& rows, const norm_op& op) {
  const int width = op.shape.width;
  pool_.for_each(rows.rows, [&](int row) {
    add_pending(op.shape, op.residual, op.update, row);
    normalise(row_of(op.residual, row, width), op.gain, width, op.shape.epsilon, row_of(op.out, row, width));
    for (const extra_norm& extra : op.extras) {
      if (!extra.out) break;
      float* out = row_of(extra.out, row, width);
      normalise(row_of(op.residual, row, width), extra.gain, width, op.shape.epsilon, out);
      for (int i = 0; i < width; ++i) out[i] *= extra.scale;
    }
  });
}

void backend::run(const window& rows, const hyper_connection_op& op) {
  const stream_shape& shape = op.shape;
  const int total = shape.total();
  const float share = 1 / static_cast<float>(shape.count);
  float* normed = workspace_floats(rows, static_cast<std::size_t>(rows.rows) * (2 * total + shape.rank));
  float* gates = row_of(normed, rows.rows, total);
  float* low = row_of(gates, rows.rows, total);

  pool_.for_each(rows.rows, [&](int row) {
    add_pending(shape, op.residual, op.update, row);
    normalise_streams(shape, row_of(op.residual, row, total), op.gain, row_of(normed, row, total));
  });
  const bool injects = op.inject.rows > 0;
  run(rows, project_op{normed, nullptr, injects ? 2 : 1, {{op.down, low}, {op.inject, op.out_weights}}});
  for (int i = 0; i < rows.rows * shape.rank; ++i) low[i] *= share;
  kernels().sigmoid_gate(low, low, rows.rows * shape.rank, low);
  for (int i = 0; injects && i < rows.rows * shape.count; ++i)
    op.out_weights[i] = 2 * sigmoid(op.out_weights[i] * share);
  run(rows, project_op{low, nullptr, 1, {{op.up, gates}}});
  pool_.for_each(rows.rows, [&](int row) {
    float* gated = row_of(gates, row, total);
    float* out = row_of(op.out, row, shape.width);
    kernels().sigmoid_gate(gated, row_of(normed, row, total), total, gated);
    std::fill_n(out, shape.width, 0.0F);
    for (int at = 0; at < total; at += shape.width) add_scaled(out, share, gated + at, shape.width);
  });
}

void backend::run(const window& rows, const sinkhorn_connection_op& op) {
  pool_.for_each(rows.rows, [&](int row) { connect_streams(op, row); });
}

void backend::run(const window& rows, const ngram_op& op) {
  const int streams = op.streams.count;
  pool_.for_each(rows.segment_count * streams,
                 [&](int task) { add_ngrams(op, rows.segments[task / streams], task % streams); });
}

void backend::run(const window& rows, const draft_input_op& op) {
  const stream_shape& shape = op.shape;
  pool_.for_each(rows.rows, [&](int row) {
    const float* residual = row_of(op.residual, row, shape.total());
    const float whole = inverse_rms(residual, shape.total(), shape.epsilon);
    for (int s = 0; s < shape.count; ++s) {
      float* out = row_of(op.out, row * shape.count + s, 2 * shape.width);
      normalise(row_of(op.embedding, row, shape.width), op.embedding_gain, shape.width, shape.epsilon, out);
      const float* stream = row_of(residual, s, shape.width);
      const float* gain = row_of(op.residual_gain, s, shape.width);
      const float scale = op.by_stream ? inverse_rms(stream, shape.width, shape.epsilon) : whole;
      for (int i = 0; i < shape.width; ++i) out[shape.width + i] = stream[i] * scale * gain[i];
    }
  });
}

}  // namespace strata::detail::cpu
