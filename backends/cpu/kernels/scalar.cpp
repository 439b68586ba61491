// The scalar reference kernels: a direct implementation of the arithmetic that quant/arithmetic.hpp defines.
// The SIMD kernels are tested against them.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "cpu/kernels/kernels.hpp"
#include "strata/backend/operations.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::cpu::scalar {
namespace {

void prepare_block(const float* values, int count, input_piece* out) {
  float largest = 0;
  for (int i = 0; i < count; ++i) largest = std::max(largest, std::abs(values[i]));
  const activation_step step = step_for(largest);
  for (int first = 0; first < count; first += piece_weights, ++out) {
    *out = {.scale = step.scale};
    for (int i = 0; i < piece_weights; ++i) {
      out->codes[i] = static_cast<std::int8_t>(quantise_activation(values[first + i], step));
      out->sums[i / 16] += out->codes[i];
    }
  }
}

void prepare(weight_format format, const float* values, int count, std::byte* out) {
  if (!is_quantised(format)) {
    std::memcpy(out, values, sizeof(float) * count);
    return;
  }
  const int block = geometry_of(format).weights;
  for (int first = 0; first < count; first += block)
    prepare_block(values + first, block, reinterpret_cast<input_piece*>(out) + first / piece_weights);
}

struct unpacked_block {
  piece pieces[group_weights / piece_weights];
  int piece_count;
  float scale, min_scale;
  bool has_minimums, sums_floats;
};

void unpack(weight_format format, const std::byte* bytes, unpacked_block& out) {
  with_format(format, [&]<class Format>(Format) {
    typename Format::block block;
    std::memcpy(&block, bytes, sizeof block);
    out.piece_count = Format::weights / piece_weights;
    for (int index = 0; index < out.piece_count; ++index) out.pieces[index] = Format::unpack(block, index);
    out.scale = Format::scale(block);
    out.min_scale = Format::min_scale(block);
    out.has_minimums = Format::has_minimums;
    out.sums_floats = std::is_same_v<typename Format::block_sum, float>;
  });
}

float add_block(const unpacked_block& block, const input_piece* input, float group) {
  int products = 0, minimums = 0;
  float float_products = 0;
  for (int index = 0; index < block.piece_count; ++index) {
    const piece& weights = block.pieces[index];
    const auto* codes = reinterpret_cast<const std::int8_t*>(weights.codes);
    for (int half = 0; half < 2; ++half) {
      int sum = 0;
      for (int i = 0; i < 16; ++i) sum += codes[16 * half + i] * input[index].codes[16 * half + i];
      if (block.sums_floats) {
        float_products += static_cast<float>(weights.scales[half]) * static_cast<float>(sum);
      } else {
        products += weights.scales[half] * sum;
      }
      minimums += weights.minimums[half] * input[index].sums[half];
    }
  }
  group = std::fma(block.sums_floats ? float_products : static_cast<float>(products),
                   block.scale * input->scale, group);
  return block.has_minimums ? std::fma(-static_cast<float>(minimums), block.min_scale * input->scale, group)
                            : group;
}

void multiply_quantised(const matmul_job& job) {
  const block_geometry geometry = geometry_of(job.format);
  const std::byte* bytes = job.weights;
  unpacked_block block;
  for (int row = 0; row < job.rows; ++row) {
    for (int i = 0; i < job.input_count; ++i) job.outputs[i][row] = 0;
    for (int first = 0; first < job.columns; first += group_weights) {
      float groups[max_inputs];
      std::fill_n(groups, job.input_count, 0.0F);
      const int end = std::min(first + group_weights, job.columns);
      for (int column = first; column < end; column += geometry.weights, bytes += geometry.bytes) {
        unpack(job.format, bytes, block);
        for (int i = 0; i < job.input_count; ++i) {
          const auto* input = reinterpret_cast<const input_piece*>(job.inputs[i]);
          groups[i] = add_block(block, input + column / piece_weights, groups[i]);
        }
      }
      for (int i = 0; i < job.input_count; ++i) job.outputs[i][row] += groups[i];
    }
  }
}

template <class Element>
float dot(const Element* weights, const float* input, int columns) {
  float lanes[float_lanes] = {};
  for (int i = 0; i < columns; ++i)
    lanes[i % float_lanes] = std::fma(to_float(weights[i]), input[i], lanes[i % float_lanes]);
  for (int distance = float_lanes / 2; distance > 0; distance /= 2)
    for (int lane = 0; lane < distance; ++lane) lanes[lane] += lanes[lane + distance];
  return lanes[0];
}

void multiply(const matmul_job& job) {
  if (is_quantised(job.format)) return multiply_quantised(job);
  with_float_format(job.format, [&]<class Element>(Element) {
    const auto* weights = reinterpret_cast<const Element*>(job.weights);
    for (int row = 0; row < job.rows; ++row, weights += job.columns)
      for (int i = 0; i < job.input_count; ++i)
        job.outputs[i][row] = dot(weights, reinterpret_cast<const float*>(job.inputs[i]), job.columns);
  });
}

void score_signs(const sign_job& job) {
  for (int column = 0; column < job.columns; ++column) {
    const std::uint32_t* signs = job.signs + column / word_signs * job.tokens;
    const int bit = sign_layout::bit_of(column % word_signs);
    for (int token = 0; token < job.tokens; ++token)
      job.scores[token] += static_cast<int>(signs[token] >> bit & 1) * job.input[column];
  }
}

void apply_swiglu(const float* gate, const float* up, int count, float* out) {
  for (int i = 0; i < count; ++i) out[i] = swiglu(gate[i], up[i]);
}

void apply_glu(glu_shape shape, const float* gate, const float* up, int count, float* out) {
  for (int i = 0; i < count; ++i) out[i] = activate(shape, gate[i], up[i]);
}

void sigmoid_gate(const float* gate, const float* values, int count, float* out) {
  for (int i = 0; i < count; ++i) out[i] = sigmoid(gate[i]) * values[i];
}

float greatest(const float* values, int count) { return *std::max_element(values, values + count); }

float exponentials(const float* values, int count, float shift, float scale, float* out) {
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += out[i] = exact_exp((values[i] - shift) * scale);
  return sum;
}

void to_halves(const float* values, int count, float16* out) {
  for (int i = 0; i < count; ++i) out[i] = to_float16(values[i]);
}

float stored_value(const stored_heads& from, int position, int dimension) {
  const std::byte* head = from.heads[position];
  if (from.format == kv_format::fp16) return to_float(reinterpret_cast<const float16*>(head)[dimension]);
  const float scale = to_float(reinterpret_cast<const float16*>(head + from.size)[dimension / 32]);
  return scale * static_cast<float>(static_cast<std::int8_t>(head[dimension]));
}

void load_keys(const stored_heads& keys, float* out) {
  for (int dimension = 0; dimension < keys.size; ++dimension)
    for (int position = 0; position < tile_positions; ++position)
      *out++ = position < keys.count ? stored_value(keys, position, dimension) : 0;
}

void load_values(const stored_heads& values, float* out) {
  for (int position = 0; position < values.count; ++position)
    for (int dimension = 0; dimension < values.size; ++dimension)
      *out++ = stored_value(values, position, dimension);
}

void accumulate(const gemm_job& job) {
  for (int r = 0; r < job.rows; ++r)
    for (int k = 0; k < job.depth; ++k)
      for (int c = 0; c < job.columns; ++c)
        job.sums[r * job.columns + c] += job.left[r * job.left_stride + k] * job.right[k * job.columns + c];
}

/// Here the state matrix has one row for each value dimension and one column for each key dimension.
void update_delta(const delta_update& job) {
  for (int j = 0; j < job.size; ++j) {
    float* row = job.matrix + j * job.size;
    for (int i = 0; job.decays && i < job.size; ++i) row[i] *= job.decays[i];
    const float correction =
        job.beta * (job.value[j] - job.decay * std::inner_product(row, row + job.size, job.key, 0.0F));
    for (int i = 0; i < job.size; ++i) row[i] = job.decay * row[i] + correction * job.key[i];
    job.out[j] = std::inner_product(row, row + job.size, job.query, 0.0F);
  }
}

}  // namespace

extern constinit const kernel_set kernels{instruction_set::scalar,
                                          "scalar",
                                          max_band_rows / 2,
                                          prepare,
                                          multiply,
                                          score_signs,
                                          apply_swiglu,
                                          apply_glu,
                                          sigmoid_gate,
                                          greatest,
                                          exponentials,
                                          to_halves,
                                          load_keys,
                                          load_values,
                                          accumulate,
                                          update_delta};

}  // namespace strata::detail::cpu::scalar
