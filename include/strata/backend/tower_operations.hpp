#pragma once

// The operations of a vision tower, the transformer that turns a picture into one embedding for each of its
// tokens. A back end that runs them is a `vision_backend`. Their `window` is of `pass::prefill`, has one row
// for each patch of one picture and no segments, and has a workspace of the back end's
// `tower_workspace_bytes`.
//
// Every matrix is BF16 and stored as in a GGUF, without `load_matrix`. A back end may round a matmul's or
// attention's inputs to 16 bits. Results must not depend on the number of threads or the size of the device.

#include <cmath>

#include "strata/backend/operations.hpp"

namespace strata::detail {

/// The tower reads square patches of pixels, and merges each square of 2 x 2 patches into one token.
inline constexpr int patch_side = 16;
inline constexpr int patches_per_token = 4;
inline constexpr int patch_values = 3 * patch_side * patch_side;

inline constexpr int max_tower_head_size = 80;

struct tower_shape {
  int width = 0;       ///< The floats in a patch's residual.
  int heads = 0;       ///< Their size is a multiple of 8, up to `max_tower_head_size`.
  int inner = 0;       ///< The feed-forward's intermediate size.
  int table_side = 0;  ///< The table of position embeddings is a square of this many patches a side.
  int output = 0;      ///< The floats in a token's embedding, which is the language model's width.
  float epsilon = 0;
  float mean[3] = {}, deviation[3] = {};  ///< A channel's value is (byte / 255 - mean) / deviation.

  STRATA_HOST_DEVICE constexpr int head_size() const { return width / heads; }
};

/// A picture on its way through the tower. Its patches are numbered token by token, and within a token from
/// left to right, the upper two first.
struct tower_pass {
  tower_shape shape;
  int rows = 0, columns = 0;  ///< The picture's size in patches. Both are even.
  float* residual = nullptr;  ///< One row for each patch.

  STRATA_HOST_DEVICE constexpr int row_of(int patch) const {
    return patch / (2 * columns) * 2 + patch / 2 % 2;
  }
  STRATA_HOST_DEVICE constexpr int column_of(int patch) const {
    return patch % (2 * columns) / 4 * 2 + patch % 2;
  }
};

/// y = weights x + bias.
struct linear_layer {
  matrix weights;
  const float* bias;
};

/// y = (x - mean(x)) / sqrt(variance(x) + epsilon) * gain + bias.
struct layer_norm {
  const float *gain, *bias;
};

/// Starts the residual: each patch's row is `embedding` of its `value`s, plus its `position`.
struct tower_input_op {
  tower_pass picture;
  const std::uint8_t* pixels;  ///< RGB, row by row.
  linear_layer embedding;
  const float* position_table;

  /// One of a patch's `patch_values` inputs, which are ordered by channel, row and column.
  STRATA_HOST_DEVICE float value(int patch, int index) const {
    const int channel = index / (patch_side * patch_side);
    const std::size_t y = picture.row_of(patch) * patch_side + index / patch_side % patch_side;
    const std::size_t x = picture.column_of(patch) * patch_side + index % patch_side;
    const auto byte = static_cast<float>(pixels[3 * (y * picture.columns * patch_side + x) + channel]);
    return (byte / 255 - picture.shape.mean[channel]) / picture.shape.deviation[channel];
  }

  /// A patch's position embedding, which is interpolated bilinearly from four rows of the table.
  struct blend {
    const float* rows[4];
    float weights[4];

    STRATA_HOST_DEVICE float operator[](int i) const {
      return rows[0][i] * weights[0] + rows[1][i] * weights[1] + rows[2][i] * weights[2] +
             rows[3][i] * weights[3];
    }
  };

  /// The table is stretched over the picture so that their corners meet.
  STRATA_HOST_DEVICE blend position(int patch) const {
    const int side = picture.shape.table_side;
    const int row_steps = picture.rows - 1, column_steps = picture.columns - 1;
    const int down = picture.row_of(patch) * (side - 1), across = picture.column_of(patch) * (side - 1);
    const float y = static_cast<float>(down % row_steps) / static_cast<float>(row_steps);
    const float x = static_cast<float>(across % column_steps) / static_cast<float>(column_steps);
    const std::size_t width = picture.shape.width;
    const float* corner = position_table + (down / row_steps * side + across / column_steps) * width;
    const std::size_t below = y > 0 ? side * width : 0, beside = x > 0 ? width : 0;
    return {{corner, corner + beside, corner + below, corner + below + beside},
            {(1 - y) * (1 - x), (1 - y) * x, y * (1 - x), y * x}};
  }
};

/// One transformer block:
///   [q | k | v] = qkv(attention_norm(residual)),  residual += attention_out(attention(q, k, v))
///   residual += down(gelu(up(feed_forward_norm(residual)))), with GELU's tanh approximation
/// Every patch attends to all patches, with a scale of 1 / sqrt(head_size). RoPE first rotates the dimensions
/// i and i + head_size / 2 of each query and key through `angle`.
struct tower_block_op {
  tower_pass picture;
  layer_norm attention_norm;
  linear_layer qkv, attention_out;
  layer_norm feed_forward_norm;
  linear_layer up, down;

  /// The first half of a head's pairs turn with the patch's row, and the others with its column.
  STRATA_HOST_DEVICE float angle(int patch, int pair) const {
    const int each = picture.shape.head_size() / 4;
    return static_cast<float>(pair < each ? picture.row_of(patch) : picture.column_of(patch)) *
           powf(10000.0F, -static_cast<float>(pair % each) / static_cast<float>(each));
  }
};

/// Merges patches into tokens: out = down(gelu(up(norm(residual) of the token's four patches, joined))), with
/// the exact GELU. `out` has one row for each token.
struct tower_output_op {
  tower_pass picture;
  layer_norm norm;
  linear_layer up, down;
  float* out;
};

STRATA_HOST_DEVICE float exact_gelu(float x) { return 0.5F * x * (1 + erff(x * 0.70710678F)); }
/// GELU's tanh approximation equals x * sigmoid(gelu_gate(x)).
STRATA_HOST_DEVICE float gelu_gate(float x) { return 1.5957691F * x * (1 + 0.044715F * x * x); }

}  // namespace strata::detail
