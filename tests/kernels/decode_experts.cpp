// Experts in a decode window, which must have the CPU's bits.

#include <algorithm>

#include "kernels/harness.hpp"

namespace strata::test {
namespace {

using namespace detail;
using enum weight_format;

void check_experts(const expert_shape& shape, int rows) {
  random_source random(shape.width + rows);
  std::vector<std::byte> packed(shape.count * shape.packed_bytes());
  const auto fill = [&](weight_format format, std::size_t offset) {
    const std::vector<std::byte> weights = random.weights(format, shape.weights());
    std::copy(weights.begin(), weights.end(), packed.begin() + offset);
  };
  for (std::size_t at = 0; at < packed.size(); at += shape.packed_bytes()) {
    fill(shape.gate, at);
    fill(shape.up, at + shape.up_offset());
    fill(shape.down, at + shape.down_offset());
  }
  const std::vector<float> input = random.floats(rows * shape.width);
  std::vector<float> logits = random.floats(rows * shape.count);
  for (int row = 0; row < rows; ++row) logits[row * shape.count] = 2;  // One expert serves every row.

  const auto [expected, actual] = on_both([&](auto& bench) {
    const int picks = rows * shape.picks;
    const std::byte* slots = bench.upload(packed);
    std::vector<const std::byte*> residency(shape.count);
    for (int i = 0; i < shape.count; ++i) residency[i] = slots + i * shape.packed_bytes();

    routed_layer layer{};
    layer.shape = shape;
    layer.input = bench.upload(input);
    layer.logits = bench.upload(logits);
    layer.residency = bench.upload(residency);
    layer.picks = bench.template poisoned<std::int32_t>(picks);
    layer.weights = bench.poisoned(picks);
    layer.outputs = bench.poisoned(picks * shape.width);
    layer.ledger = bench.template zeros<std::byte>(bench.backend.ledger_bytes(shape));
    model_shape model;
    model.experts = shape;
    const window all = bench.window_for(model, pass::decode, rows);
    bench.backend.route(all, layer, routing::exact{});
    bench.backend.run(all, experts_op{layer});
    return bench.download(layer.outputs, picks * shape.width);
  });
  INFO(name_of(shape.gate), " ", name_of(shape.up), " ", name_of(shape.down), ", ", rows, " rows");
  CHECK(first_difference(expected, actual) == no_difference);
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

TEST_CASE("a decode window runs experts whose rows fill whole tiles") {
  check_experts({512, 384, 3, 2, q2_0, q2_0, q2_0}, max_decode_rows);
  check_experts({768, 96, 4, 2, iq3_s, iq3_s, iq4_nl}, 3);
  check_experts({256, 128, 4, 2, iq2_s, iq2_s, q2_0}, 1);
  check_experts({256, 32, 4, 2, q2_0, q2_0, bf16}, 2);
}

TEST_CASE("a decode window runs many experts, and wide ones") {
  check_experts({64, 32, 200, max_picks, q4_0, q4_0, q8_0}, max_decode_rows);
  check_experts({7168, 32, 2, 2, q6_k, q6_k, q4_0}, max_decode_rows);
}

TEST_CASE("a decode window runs a large model's experts" * doctest::skip(!real_gpu)) {
  for (const int rows : {1, 4}) check_experts({2560, 640, 32, 10, q2_0, q2_0, q2_0}, rows);
  check_experts({2560, 640, 16, 10, iq3_s, iq3_s, iq4_nl}, 8);
}

}  // namespace
}  // namespace strata::test
