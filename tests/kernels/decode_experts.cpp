// Tests of the routed experts in decode, whose outputs must be bit-identical to the CPU's.

#include <algorithm>

#include "kernels/harness.hpp"

namespace strata::test {
namespace {

using namespace detail;
using enum weight_format;

/// An MoE layer whose experts are all in VRAM. Every token selects expert 0.
struct experts_case {
  expert_shape shape;
  int rows;
  std::vector<std::byte> packed;
  std::vector<float> input, logits;

  experts_case(const expert_shape& of_experts, int row_count)
      : shape(of_experts), rows(row_count), packed(shape.count * shape.packed_bytes()) {
    random_source random(shape.width + rows);
    const auto fill = [&](weight_format format, std::size_t offset) {
      const std::vector<std::byte> weights = random.weights(format, shape.weights());
      std::copy(weights.begin(), weights.end(), packed.begin() + offset);
    };
    for (std::size_t at = 0; at < packed.size(); at += shape.packed_bytes()) {
      fill(shape.gate, at);
      fill(shape.up, at + shape.up_offset());
      fill(shape.down, at + shape.down_offset());
    }
    input = random.floats(rows * shape.width);
    logits = random.floats(rows * shape.count);
    for (int row = 0; row < rows; ++row) logits[row * shape.count] = 2;
  }

  int output_count() const { return rows * shape.top_k * shape.width; }

  template <class Bench>
  routed_layer layer_on(Bench& bench) const {
    const std::byte* slots = bench.upload(packed);
    std::vector<const std::byte*> residency(shape.count);
    for (int i = 0; i < shape.count; ++i) residency[i] = slots + i * shape.packed_bytes();
    return {.shape = shape,
            .input = bench.upload(input),
            .logits = bench.upload(logits),
            .residency = bench.upload(residency),
            .selections = bench.template poisoned<std::int32_t>(rows * shape.top_k),
            .weights = bench.poisoned(rows * shape.top_k),
            .outputs = bench.poisoned(output_count()),
            .work_list = bench.template zeros<std::byte>(bench.backend.work_list_bytes(shape))};
  }

  template <class Bench>
  window window_on(Bench& bench) const {
    return bench.window_for({.experts = shape, .widest_input = shape.width}, pass::decode, rows);
  }
};

void check_experts(const expert_shape& shape, int rows) {
  const experts_case experts(shape, rows);
  const auto [expected, actual] = on_both([&](auto& bench) {
    const routed_layer layer = experts.layer_on(bench);
    const window all = experts.window_on(bench);
    bench.backend.route(all, layer, routing::exact{});
    bench.backend.run(all, experts_op{layer});
    return bench.download(layer.outputs, experts.output_count());
  });
  INFO(name_of(shape.gate), " ", name_of(shape.up), " ", name_of(shape.down), ", ", rows, " rows");
  CHECK(first_difference(expected, actual) == no_difference);
}

/// A data dependency between an MoE layer and the projections around it, which the fuser must respect.
enum class tie { none, quantised_router, makes_input, overwritten_output };

/// Runs an MoE layer with a shared expert, in the order of a forward pass. Returns the routed experts'
/// outputs, followed by the shared expert's.
template <class Bench>
std::vector<float> feed_forward(Bench& bench, const experts_case& experts, tie tied) {
  const int width = experts.shape.width, rows = experts.rows, inner = 96;
  random_source random(5);
  const auto matrix_of = [&](weight_format format, int outputs, int inputs) {
    return bench.load(random.matrix(format, outputs, inputs));
  };
  routed_layer layer = experts.layer_on(bench);
  const window all = experts.window_on(bench);
  float *gate = bench.poisoned(rows * inner), *up = bench.poisoned(rows * inner);
  float *logits = bench.poisoned(rows * experts.shape.count), *made = bench.poisoned(rows * width);
  float* shared = tied == tie::overwritten_output ? layer.outputs : bench.poisoned(rows * width);
  const project_op inward{
      layer.input,
      nullptr,
      4,
      {{matrix_of(tied == tie::quantised_router ? q8_0 : bf16, experts.shape.count, width), logits},
       {matrix_of(q4_k, inner, width), gate},
       {matrix_of(iq3_s, inner, width), up},
       {matrix_of(q5_0, width, width), made}}};
  const project_op outward{up, gate, 1, {{matrix_of(iq4_nl, width, inner), shared}}};
  if (tied == tie::quantised_router) layer.logits = logits;
  if (tied == tie::makes_input) layer.input = made;

  bench.backend.run(all, inward);
  bench.backend.route(all, layer, routing::exact{});
  bench.backend.run(all, outward);
  bench.backend.run(all, experts_op{layer});
  std::vector<float> results = bench.download(layer.outputs, experts.output_count());
  const std::vector<float> last = bench.download(shared, rows * width);
  results.insert(results.end(), last.begin(), last.end());
  return results;
}

TEST_CASE("projections that share the experts' launches keep their order") {
  for (const int rows : {1, 7}) {
    const experts_case experts({256, 64, 5, 2, q2_0, q2_0, q2_0}, rows);
    for (const tie tied : {tie::none, tie::quantised_router, tie::makes_input, tie::overwritten_output}) {
      INFO(rows, " rows, tie ", static_cast<int>(tied));
      const auto [expected, actual] =
          on_both([&](auto& bench) { return feed_forward(bench, experts, tied); });
      CHECK(first_difference(expected, actual) == no_difference);
    }
  }
}

TEST_CASE("a decode window runs experts of every format") {
  for (const weight_format format : all_formats) {
    const int block = std::max(geometry_of(format).weights, 8);
    check_experts({256, block == 256 ? 256 : 3 * block, 3, 2, format, format, format}, 2);
  }
}

TEST_CASE("a decode window runs experts whose matrices differ in format") {
  check_experts({512, 64, 8, 3, iq2_s, q4_k, q2_0}, 4);
  check_experts({256, 32, 4, 2, bf16, iq1_m, iq4_nl}, 3);
  check_experts({192, 40, 4, 2, q2_0, q5_1, f16}, 1);
}

TEST_CASE("a decode window runs experts with several groups of selections or of columns") {
  check_experts({512, 384, 3, 2, q2_0, q2_0, q2_0}, max_decode_rows);
  check_experts({768, 96, 4, 2, iq3_s, iq3_s, iq4_nl}, 3);
  check_experts({256, 128, 4, 2, iq2_s, iq2_s, q2_0}, 1);
  check_experts({256, 32, 4, 2, q2_0, q2_0, bf16}, 2);
}

TEST_CASE("a decode window runs many experts, and wide ones") {
  check_experts({64, 32, 200, max_top_k, q4_0, q4_0, q8_0}, max_decode_rows);
  check_experts({7168, 32, 2, 2, q6_k, q6_k, q4_0}, 8);
}

TEST_CASE("a decode window runs a large model's experts" * doctest::skip(!real_gpu)) {
  for (const int rows : {1, 4, max_decode_rows}) check_experts({2560, 640, 32, 10, q2_0, q2_0, q2_0}, rows);
  check_experts({2560, 640, 16, 10, iq3_s, iq3_s, iq4_nl}, 8);
}

}  // namespace
}  // namespace strata::test
