// The vision tower on the CPU. Activations are float32 throughout. Attention goes through the keys a tile at
// a time with an online softmax, as in FlashAttention, so its memory does not grow with the square of the
// patches.

#include <algorithm>
#include <limits>

#include "cpu/backend.hpp"
#include "cpu/vectors.hpp"
#include "strata/backend/carver.hpp"

namespace strata::detail::cpu {
namespace {

/// Not a power of two, so that the rows of a tile fall in different sets of the L1 cache.
constexpr int tile_keys = 160;
constexpr int band_queries = 48;

/// `gemm_job` takes columns in multiples of 32.
constexpr int padded(int columns) { return round_up(columns, 32); }

/// The buffers in the workspace.
struct tower_scratch {
  tower_scratch(carver&& room, const tower_shape& shape, int patches) {
    const std::size_t rows = patches, tiled_rows = round_up(patches, tile_keys);
    narrow = room.take<float>(rows * shape.width);
    wide = room.take<float>(rows * std::max({3 * shape.width, shape.inner, patch_values}));
    keys = room.take<float>(tiled_rows * shape.width);
    values = room.take<float>(rows * shape.heads * padded(shape.head_size()));
    bytes = room.used();
  }

  float* narrow;  ///< Rows of the residual's width.
  float* wide;    ///< The input values, the queries with the keys and values, or a feed-forward's inner rows.
  float* keys;    ///< By head, tile, dimension and patch.
  float* values;  ///< By head, patch and dimension.
  std::size_t bytes;
};

/// Runs the steps of one operation on the thread pool.
class tower_steps {
 public:
  tower_steps(thread_pool& pool, matmuls& multiplier, const window& rows, const tower_pass& picture)
      : scratch(carver(rows.workspace), picture.shape, rows.rows),
        pool_(pool),
        matmuls_(multiplier),
        kernels_(multiplier.kernels()),
        shape_(picture.shape),
        residual_(picture.residual),
        patches_(rows.rows),
        size_(shape_.head_size()) {
    workspace_floats(rows, scratch.bytes / sizeof(float));
  }

  /// Writes the LayerNorm of the residual to `scratch.narrow`.
  void normalise(const layer_norm& norm) const {
    const int width = shape_.width;
    pool_.for_each(patches_, [&](int patch) {
      const float* x = row_of(residual_, patch, width);
      float* out = row_of(scratch.narrow, patch, width);
      std::fill_n(out, width, 1 / static_cast<float>(width));
      const float mean = dot(x, out, width);
      for (int i = 0; i < width; ++i) out[i] = x[i] - mean;
      cpu::normalise(out, norm.gain, width, shape_.epsilon, out);
      add_scaled(out, 1, norm.bias, width);
    });
  }

  /// Applies a layer to `rows` rows of `input`, and then calls `finish` with each row's index and result.
  template <class Finish>
  void project(const linear_layer& layer, int rows, const float* input, float* out,
               const Finish& finish) const {
    matmuls_.project(rows, {input, nullptr, 1, {{layer.weights, out, layer.bias}}});
    pool_.for_each(rows, [&](int row) { finish(row, row_of(out, row, layer.weights.rows)); });
  }

  /// Adds a layer's output to the residual, by way of the buffer `spare`.
  void add_to_residual(const linear_layer& layer, const float* input, float* spare) const {
    project(layer, patches_, input, spare, [&](int patch, const float* result) {
      add_scaled(row_of(residual_, patch, shape_.width), 1, result, shape_.width);
    });
  }

  void apply_tanh_gelu(float* values, int count) const {
    constexpr int stretch = 256;
    for (int first = 0; first < count; first += stretch) {
      const int length = std::min(stretch, count - first);
      float gates[stretch];
      for (int i = 0; i < length; ++i) gates[i] = gelu_gate(values[first + i]);
      kernels_.sigmoid_gate(gates, values + first, length, values + first);
    }
  }

  /// Applies RoPE to a patch's queries and keys in place.
  void rotate(const tower_block_op& op, int patch, float* qkv) const {
    const int pairs = size_ / 2;
    for (int pair = 0; pair < pairs; ++pair) {
      const float angle = op.angle(patch, pair), cosine = std::cos(angle), sine = std::sin(angle);
      for (int head = 0; head < 2 * shape_.heads; ++head) {
        float& a = qkv[head * size_ + pair];
        float& b = qkv[head * size_ + pair + pairs];
        const float rotated = a * cosine - b * sine;
        b = b * cosine + a * sine;
        a = rotated;
      }
    }
  }

  /// Reads the queries, keys and values from `scratch.wide`, and writes attention's output to
  /// `scratch.narrow`.
  void attend() const {
    const int tiles = ceil_div(patches_, tile_keys), bands = ceil_div(patches_, band_queries);
    pool_.for_each(shape_.heads * tiles,
                   [&](int task) { pack_tile(task / tiles, task % tiles * tile_keys); });
    pool_.for_each(shape_.heads * bands,
                   [&](int task) { attend_band(task / bands, task % bands * band_queries); });
  }

  const tower_scratch scratch;

 private:
  /// A head's key lies `shape_.width` floats after its query, and its value as far again.
  const float* query(int head, int patch) const {
    return row_of(scratch.wide, patch, 3 * shape_.width) + head * size_;
  }
  float* key_tile(int head, int first) const {
    return row_of(scratch.keys, head * round_up(patches_, tile_keys) + first, size_);
  }
  float* value(int head, int patch) const {
    return row_of(scratch.values, head * patches_ + patch, padded(size_));
  }

  /// Lays out a tile's keys and values as the right operands of GEMMs.
  void pack_tile(int head, int first) const {
    float* keys = key_tile(head, first);
    std::fill_n(keys, size_ * tile_keys, 0.0F);
    for (int patch = first; patch < std::min(first + tile_keys, patches_); ++patch) {
      const float* key = query(head, patch) + shape_.width;
      for (int i = 0; i < size_; ++i) keys[i * tile_keys + patch - first] = key[i];
      std::fill_n(std::copy_n(key + shape_.width, size_, value(head, patch)), padded(size_) - size_, 0.0F);
    }
  }

  void attend_band(int head, int first_query) const {
    const int queries = std::min(band_queries, patches_ - first_query), stride = padded(size_);
    const float scale = 1 / std::sqrt(static_cast<float>(size_));
    alignas(64) float own_queries[band_queries * max_tower_head_size];
    alignas(64) float weights[band_queries * tile_keys];
    alignas(64) float outs[band_queries * padded(max_tower_head_size)] = {};
    float greatest[band_queries], sums[band_queries] = {};
    std::fill_n(greatest, queries, std::numeric_limits<float>::lowest());
    for (int q = 0; q < queries; ++q)
      std::copy_n(query(head, first_query + q), size_, own_queries + q * size_);

    for (int first = 0; first < patches_; first += tile_keys) {
      const int keys = std::min(tile_keys, patches_ - first);
      std::fill_n(weights, queries * tile_keys, 0.0F);
      kernels_.accumulate({own_queries, size_, key_tile(head, first), weights, queries, size_, tile_keys});
      for (int q = 0; q < queries; ++q) {
        float* scores = weights + q * tile_keys;
        if (const float top = kernels_.greatest(scores, keys); top > greatest[q]) {
          const float shrink = std::exp((greatest[q] - top) * scale);
          for (int i = 0; i < size_; ++i) outs[q * stride + i] *= shrink;
          sums[q] *= shrink;
          greatest[q] = top;
        }
        sums[q] += kernels_.exponentials(scores, keys, greatest[q], scale, scores);
      }
      kernels_.accumulate({weights, tile_keys, value(head, first), outs, queries, keys, stride});
    }
    for (int q = 0; q < queries; ++q) {
      float* out = row_of(scratch.narrow, first_query + q, shape_.width) + head * size_;
      for (int i = 0; i < size_; ++i) out[i] = outs[q * stride + i] / sums[q];
    }
  }

  thread_pool& pool_;
  matmuls& matmuls_;
  const kernel_set& kernels_;
  const tower_shape& shape_;
  float* residual_;
  int patches_;
  int size_;  ///< Of a head.
};

}  // namespace

std::size_t backend::tower_workspace_bytes(const tower_shape& shape, int patches) {
  return tower_scratch(carver(), shape, patches).bytes;
}

void backend::run(const window& rows, const tower_input_op& op) {
  const tower_steps steps(pool_, matmuls_, rows, op.picture);
  pool_.for_each(rows.rows, [&](int patch) {
    float* values = row_of(steps.scratch.wide, patch, patch_values);
    for (int i = 0; i < patch_values; ++i) values[i] = op.value(patch, i);
  });
  steps.project(op.embedding, rows.rows, steps.scratch.wide, op.picture.residual, [&](int patch, float* x) {
    const tower_input_op::blend position = op.position(patch);
    for (int i = 0; i < op.picture.shape.width; ++i) x[i] += position[i];
  });
}

void backend::run(const window& rows, const tower_block_op& op) {
  const tower_steps steps(pool_, matmuls_, rows, op.picture);
  float *narrow = steps.scratch.narrow, *wide = steps.scratch.wide;
  steps.normalise(op.attention_norm);
  steps.project(op.qkv, rows.rows, narrow, wide,
                [&](int patch, float* qkv) { steps.rotate(op, patch, qkv); });
  steps.attend();
  steps.add_to_residual(op.attention_out, narrow, wide);
  steps.normalise(op.feed_forward_norm);
  steps.project(op.up, rows.rows, narrow, wide,
                [&](int /*patch*/, float* inner) { steps.apply_tanh_gelu(inner, op.up.weights.rows); });
  steps.add_to_residual(op.down, wide, narrow);
}

void backend::run(const window& rows, const tower_output_op& op) {
  const tower_steps steps(pool_, matmuls_, rows, op.picture);
  const int tokens = rows.rows / patches_per_token;
  steps.normalise(op.norm);
  steps.project(op.up, tokens, steps.scratch.narrow, steps.scratch.wide, [&](int /*token*/, float* inner) {
    for (int i = 0; i < op.up.weights.rows; ++i) inner[i] = exact_gelu(inner[i]);
  });
  steps.project(op.down, tokens, steps.scratch.wide, op.out, [](int /*token*/, float* /*embedding*/) {});
}

}  // namespace strata::detail::cpu
