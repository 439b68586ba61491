// Checks that a matmul's results do not depend on how it is split among threads and batches.

#include <cmath>

#include "cpu/samples.hpp"
#include "strata/quant/decode.hpp"

using namespace strata::test;
using enum weight_format;

namespace {

constexpr auto best = strata::instruction_set::avx512;

struct expert_weights {
  expert_weights(const expert_shape& shape, std::mt19937& random)
      : gate(random_weights(shape.gate, shape.weights(), random)),
        up(random_weights(shape.up, shape.weights(), random)),
        down(random_weights(shape.down, shape.weights(), random)) {}

  host_expert with(const host_row* rows, int count) const {
    return {gate.data(), up.data(), down.data(), rows, count};
  }

  std::vector<std::byte> gate, up, down;
};

std::vector<float> run_alone(cpu::matmuls& matmuls, const expert_shape& shape, const expert_weights& weights,
                             const float* input) {
  const host_row row{0, 0};
  const host_expert expert = weights.with(&row, 1);
  std::vector<float> out(shape.width);
  matmuls.run_experts({shape, &expert, 1, input, 1, out.data()});
  return out;
}

std::vector<double> plain_product(weight_format format, const std::vector<std::byte>& bytes, int rows,
                                  const std::vector<double>& input) {
  std::vector<float> weights(rows * input.size());
  decode_row(format, bytes.data(), static_cast<int>(weights.size()), weights.data());
  std::vector<double> out(rows);
  for (std::size_t i = 0; i < weights.size(); ++i)
    out[i / input.size()] += weights[i] * input[i % input.size()];
  return out;
}

}  // namespace

TEST_CASE("an expert is down * swiglu(gate * x, up * x), up to activation quantisation") {
  std::mt19937 random(3);
  const expert_shape shape{.width = 256, .inner = 64, .gate = q6_k, .up = q4_0, .down = q2_0};
  const expert_weights weights(shape, random);
  const auto input = random_values(shape.width, random);
  auto hidden = plain_product(shape.gate, weights.gate, shape.inner, {input.begin(), input.end()});
  const auto up = plain_product(shape.up, weights.up, shape.inner, {input.begin(), input.end()});
  for (int i = 0; i < shape.inner; ++i) hidden[i] = hidden[i] / (1 + std::exp(-hidden[i])) * up[i];
  const auto expected = plain_product(shape.down, weights.down, shape.width, hidden);

  cpu::thread_pool pool(2);
  cpu::matmuls matmuls(pool, best);
  const auto out = run_alone(matmuls, shape, weights, input.data());
  double error = 0, size = 0;
  for (int i = 0; i < shape.width; ++i) {
    error += std::pow(out[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  CHECK(std::sqrt(error / size) < 0.03);
}

TEST_CASE("an expert's result for a token is the same alone as in a job that exceeds the scratch limit") {
  std::mt19937 random(4);
  const expert_shape shape{.width = 1024, .inner = 32, .gate = f32, .up = q8_0, .down = q4_1};
  const expert_weights weights[] = {{shape, random}, {shape, random}};
  const int selections = cpu::matmuls::scratch_limit / (shape.width * sizeof(float)), input_rows = 301;
  const auto inputs = random_values(input_rows * shape.width, random);
  std::vector<host_row> rows(selections);
  for (int selection = 0; selection < selections; ++selection)
    rows[selection] = {selection * 7 % input_rows, selections - 1 - selection};
  const host_expert experts[] = {weights[0].with(rows.data(), 3), weights[0].with(nullptr, 0),
                                 weights[1].with(&rows[3], selections - 3)};

  cpu::thread_pool pool(3), one(1);
  cpu::matmuls shared(pool, best), single(one, best);
  std::vector<float> out(selections * shape.width);
  shared.run_experts({shape, experts, 3, inputs.data(), input_rows, out.data()});
  for (int selection = selections - 1; selection >= 0; selection -= selection > 100 ? 97 : 1) {
    const float* result = &out[rows[selection].output * shape.width];
    CHECK(same_bits({result, result + shape.width}, run_alone(single, shape, weights[selection < 3 ? 0 : 1],
                                                              &inputs[rows[selection].input * shape.width])));
  }
}

TEST_CASE("gated projections in several formats equal each token through each matrix alone") {
  std::mt19937 random(5);
  constexpr int columns = 1280, heights[] = {35, 3, 0, 16, 50};
  constexpr weight_format formats[] = {q8_0, bf16, f32, q4_k, q8_0};
  cpu::thread_pool pool(3), one(1);
  cpu::matmuls shared(pool, best), single(one, best);

  for (const int rows : {1, 131, static_cast<int>(cpu::matmuls::scratch_limit / (10 * columns))}) {
    const auto input = random_values(rows * columns, random), gate = random_values(rows * columns, random);
    project_op op{input.data(), gate.data(), std::size(formats)};
    std::vector<std::byte> weights[max_projections];
    std::vector<float> outs[max_projections];
    for (int i = 0; i < op.count; ++i) {
      const auto stored = random_weights(formats[i], heights[i] * columns, random);
      weights[i].resize(cpu::matmuls::matrix_bytes({nullptr, formats[i], heights[i], columns}));
      outs[i].resize(rows * heights[i]);
      op.targets[i] = {{weights[i].data(), formats[i], heights[i], columns}, outs[i].data()};
      shared.load_matrix(op.targets[i].weights, stored.data());
      CHECK(weights[i] == stored);
    }
    shared.project(rows, op);

    for (int row = rows - 1; row >= 0; row -= 65) {
      std::vector<float> gated(columns);
      single.kernels().swiglu(&gate[row * columns], &input[row * columns], columns, gated.data());
      for (int i = 0; i < op.count; ++i) {
        const auto first = outs[i].begin() + row * heights[i];
        CHECK(same_bits({first, first + heights[i]}, project(single, op.targets[i].weights, gated)));
      }
    }
  }
}
