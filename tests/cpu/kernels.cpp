// Checks each instruction set's kernels against the scalar reference, and the reference against plain
// arithmetic on weights that ggml dequantised.

#include <cmath>

#include "cpu/samples.hpp"
#include "strata/quant/decode.hpp"

using namespace strata::test;

namespace {

const cpu::kernel_set& reference() { return *cpu::kernels_named("scalar"); }

std::vector<float> project_with(const cpu::kernel_set& kernels, const matrix& weights,
                                const std::vector<float>& inputs) {
  cpu::thread_pool pool(1);
  cpu::matmuls matmuls(pool, kernels);
  return project(matmuls, weights, inputs);
}

/// Returns integers with a largest magnitude of 127 in every block of 32, so that int8 quantisation is exact.
std::vector<float> lossless_inputs(std::size_t count, std::mt19937& random) {
  std::vector<float> result(count);
  for (std::size_t i = 0; i < count; ++i)
    result[i] = i % 32 == 5 ? -127.0F : static_cast<float>(random() % 255) - 127;
  return result;
}

/// Returns the largest error among the dot products, relative to the sum of the magnitudes of their terms.
double worst_error(const std::vector<float>& results, const float* weights, int rows, int columns,
                   const std::vector<float>& inputs) {
  double worst = 0;
  for (std::size_t at = 0; at < results.size(); ++at) {
    double sum = 0, magnitude = 1e-30;
    for (int i = 0; i < columns; ++i) {
      const double term = double{weights[at % rows * columns + i]} * inputs[at / rows * columns + i];
      sum += term;
      magnitude += std::abs(term);
    }
    if (magnitude > 1e37) continue;
    const double error = std::abs(results[at] - sum) / magnitude;
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
  }
  return worst;
}

/// Returns inputs with edge cases. Row 0 is random; rows 1 and 2 quantise to the limits of int8; row 3 is
/// zeros; rows 4 and 5 are tiny; the rest are random.
std::vector<float> awkward_inputs(int rows, int columns, std::mt19937& random) {
  std::vector<float> result = random_values(static_cast<std::size_t>(rows) * columns, random);
  const float factors[] = {0, 1e-28F, 1e-36F};
  for (int row = 1; row < std::min(rows, 6); ++row)
    for (float& value : std::span(result).subspan(static_cast<std::size_t>(row) * columns, columns))
      value = row == 1 ? 1 : row == 2 ? -1 : value * factors[row - 3];
  return result;
}

void check_quantised(const cpu::kernel_set& kernels, weight_format format, std::mt19937& random) {
  auto bytes = sample_tensor<std::byte>(format);
  for (const int filling :
       {0x00, 0x77, 0x80, 0xBB, 0xFF}) {  // Rows of extreme codes, which could overflow a 16-bit sum.
    bytes.resize(bytes.size() + bytes_of(format, sample_columns), static_cast<std::byte>(filling));
    for (std::size_t at = bytes.size() - bytes_of(format, sample_columns); at < bytes.size();
         at += geometry_of(format).bytes) {
      const bool scale_is_last = format == weight_format::q3_k || format == weight_format::q6_k;
      bytes[at + (scale_is_last ? geometry_of(format).bytes - 1 : 1)] = std::byte{0x30};
    }
  }
  const int block = geometry_of(format).weights;
  for (const int columns : {sample_columns, 3 * block, 512 + block}) {
    const matrix weights{bytes.data(), format, static_cast<int>(bytes.size() / bytes_of(format, columns)),
                         columns};
    for (const int rows : {1, 2, 3, 4, 7}) {
      const auto inputs = awkward_inputs(rows, columns, random);
      CHECK(same_bits(project_with(kernels, weights, inputs), project_with(reference(), weights, inputs)));
    }
  }
}

/// Uses enough random bytes to hit every entry of the largest codebook. Each row is a single block, so that a
/// NaN scale in one block cannot mask an error in another.
void check_every_code(const cpu::kernel_set& kernels, weight_format format, std::mt19937& random) {
  const int rows = 1024, columns = geometry_of(format).weights;
  std::vector<std::byte> bytes(rows * bytes_of(format, columns));
  for (std::byte& each : bytes) each = static_cast<std::byte>(random());
  const matrix weights{bytes.data(), format, rows, columns};
  for (const int count : {1, 5}) {  // Small and large batches may use different kernels.
    const auto inputs = random_values(static_cast<std::size_t>(count) * columns, random);
    CHECK(same_bits(project_with(kernels, weights, inputs), project_with(reference(), weights, inputs)));
  }
}

void check_dense_floats(const cpu::kernel_set& kernels, weight_format format, std::mt19937& random) {
  constexpr int rows = 19, columns = 104, input_rows = 11;
  auto bytes = random_weights(format, rows * columns, random);
  std::vector<float> decoded(rows * columns);
  decode_row(format, bytes.data(), rows * columns, decoded.data());
  const matrix weights{bytes.data(), format, rows, columns};
  const auto inputs = random_values(input_rows * columns, random);
  const auto together = project_with(kernels, weights, inputs);
  CHECK(worst_error(together, decoded.data(), rows, columns, inputs) < 1e-6);
  for (int count = 1; count < input_rows; ++count) {
    const auto alone = project_with(kernels, weights, {inputs.end() - count * columns, inputs.end()});
    CHECK(same_bits(alone, {together.end() - count * rows, together.end()}));
  }
}

void check_expert(const cpu::kernel_set& kernels, const expert_shape& shape, std::mt19937& random) {
  const auto gate = random_weights(shape.gate, shape.weights(), random),
             up = random_weights(shape.up, shape.weights(), random),
             down = random_weights(shape.down, shape.weights(), random);
  const auto inputs = random_values(5 * shape.width, random);
  const host_row rows[] = {{4, 0}, {0, 1}, {1, 2}, {2, 3}, {3, 4}, {4, 5}};
  const host_expert experts[] = {{gate.data(), up.data(), down.data(), rows, 1},
                                 {gate.data(), up.data(), down.data(), rows + 1, 5}};
  const auto run = [&](const cpu::kernel_set& with) {
    cpu::thread_pool pool(1);
    std::vector<float> out(6 * shape.width);
    cpu::matmuls(pool, with).run_experts({shape, experts, 2, inputs.data(), 5, out.data()});
    return out;
  };
  CHECK(same_bits(run(kernels), run(reference())));
}

void check_glus(const cpu::kernel_set& kernels, std::mt19937& random) {
  constexpr int count = 100003;
  std::vector<float> gate = random_values(count, random), ours(count), theirs(count);
  for (int i = 0; i < count; ++i) gate[i] = std::ldexp(gate[i], i % 16 == 0 ? -130 : i % 16 - 7);
  const auto up = random_values(count, random);
  kernels.swiglu(gate.data(), up.data(), count, ours.data());
  reference().swiglu(gate.data(), up.data(), count, theirs.data());
  CHECK(same_bits(ours, theirs));
  std::vector<float> large = up;
  for (float& value : large) value *= 12;
  for (const glu_shape kind : {glu_shape(glu::geglu), {glu::clamped_swiglu}, {glu::swiglu, 10}}) {
    kernels.activate(kind, gate.data(), large.data(), count, ours.data());
    reference().activate(kind, gate.data(), large.data(), count, theirs.data());
    CHECK(same_bits(ours, theirs));
  }
}

/// Checks that the multiply-add is fused. The exact result misses a rounding tie by less than double
/// precision can represent, so rounding twice gives the wrong float.
void check_single_rounding(const cpu::kernel_set& kernels) {
  float weights[64] = {}, input[64] = {}, result = 0;
  weights[0] = 1 + 0x1p-23F;
  input[0] = 1;
  weights[32] = 1 + 0x1p-23F;
  input[32] = 0x1p-24F - 0x1p-47F;
  const auto* prepared = reinterpret_cast<const std::byte*>(input);
  float* out = &result;
  kernels.multiply({weight_format::f32, reinterpret_cast<const std::byte*>(weights), 1, 64, &prepared, &out,
                    1, true, nullptr});
  CHECK(result == std::fma(weights[32], input[32], weights[0]));
}

void check_signs(const cpu::kernel_set& kernels, std::mt19937& random) {
  constexpr int tokens = 48, columns = 2592;
  std::vector<std::uint32_t> signs(tokens * columns / word_signs);
  std::vector<std::int8_t> input(columns);
  std::vector<std::int32_t> scores(tokens), expected(tokens);
  for (int column = 0; column < columns; ++column) {
    input[column] = static_cast<std::int8_t>(column < 600 ? -127 : random() % 255 - 127);
    for (int token = 0; token < tokens; ++token) {
      if (token > 0 && random() % 2 == 0) continue;
      signs[column / word_signs * tokens + token] |= 1U << sign_layout::bit_of(column % word_signs);
      expected[token] += input[column];
    }
  }
  kernels.score_signs({signs.data(), tokens, columns, input.data(), scores.data()});
  CHECK(scores == expected);
}

void check_kernels(const char* name) {
  const cpu::kernel_set& kernels = *cpu::kernels_named(name);
  std::mt19937 random(1);
  for (const weight_format format : all_formats) {
    INFO(std::string(name_of(format)));
    if (is_quantised(format)) {
      check_quantised(kernels, format, random);
      check_every_code(kernels, format, random);
    } else {
      check_dense_floats(kernels, format, random);
      check_expert(kernels, {.width = 104, .inner = 56, .gate = format, .up = format, .down = format},
                   random);
    }
  }
  using enum weight_format;
  check_expert(kernels, {.width = 512, .inner = 320, .gate = iq2_s, .up = q4_k, .down = q2_0}, random);
  check_expert(kernels, {.width = 96, .inner = 40, .gate = q8_0, .up = bf16, .down = f16}, random);
  check_glus(kernels, random);
  check_single_rounding(kernels);
  check_signs(kernels, random);
}

doctest::skip unless_runs(const char* name) { return {cpu::kernels_named(name) == nullptr}; }

}  // namespace

TEST_CASE("the scalar matmul matches arithmetic on weights dequantised by ggml") {
  std::mt19937 random(2);
  for (const weight_format format : all_formats) {
    INFO(std::string(name_of(format)));
    auto bytes = sample_tensor<std::byte>(format);
    const auto decoded = sample_tensor<float>(format, ".expected");
    const int rows = static_cast<int>(decoded.size()) / sample_columns;
    const auto inputs = lossless_inputs(3 * sample_columns, random);
    const auto results = project_with(reference(), {bytes.data(), format, rows, sample_columns}, inputs);
    CHECK(worst_error(results, decoded.data(), rows, sample_columns, inputs) < 1e-6);
  }
}

TEST_CASE("the scalar kernel scores a token by the inputs at its positive weights") {
  std::mt19937 random(3);
  check_signs(reference(), random);
}

TEST_CASE("the AVX kernels match the reference" * unless_runs("avx")) { check_kernels("avx"); }
TEST_CASE("the AVX2 kernels match the reference" * unless_runs("avx2")) { check_kernels("avx2"); }
TEST_CASE("the AVX-VNNI kernels match the reference" * unless_runs("avx2-vnni")) {
  check_kernels("avx2-vnni");
}
TEST_CASE("the AVX-512 kernels match the reference" * unless_runs("avx512")) { check_kernels("avx512"); }
TEST_CASE("the AVX-512 VNNI kernels match the reference" * unless_runs("avx512-vnni")) {
  check_kernels("avx512-vnni");
}
TEST_CASE("the AVX-512 VBMI kernels match the reference" * unless_runs("avx512-vbmi")) {
  check_kernels("avx512-vbmi");
}

TEST_CASE("kernel dispatch respects a cap on the instruction set") {
  using enum strata::instruction_set;
  for (const auto cap : {scalar, avx, avx2, avx512}) {
    CHECK(cpu::best_kernels(cap).isa <= cap);
    if (cpu::kernels_named(name_of(cap)) != nullptr) CHECK(cpu::best_kernels(cap).isa == cap);
  }
}
