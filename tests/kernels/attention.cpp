#include <cmath>

#include "kernels/mixer_plans.hpp"

namespace strata::test {
namespace {

using namespace detail;

attention_shape shape_of(int heads, int kv_heads, int size, kv_format kv, indexer_shape indexer = {}) {
  return {.heads = heads,
          .kv_heads = kv_heads,
          .head_size = size,
          .rope_size = indexer.heads > 0 ? std::min(64, indexer.head_size) : size,
          .rope_adjacent = heads % 3 == 0 && indexer.heads == 0,
          .gated = size >= 128,
          .rope_gain = kv_heads == 1 ? 1.1F : 1,
          .scale = 2 / std::sqrt(static_cast<float>(size)),
          .epsilon = 1e-6F,
          .kv = kv,
          .indexer = indexer};
}

/// With an `index_reach` of zero, all blocks tie. Heads of 64 have no norm.
mixer_case<attention_op> attention_case(const attention_shape& shape, float index_reach = 1) {
  random_source random(3);
  const int size = shape.head_size, index_size = std::max(shape.indexer.head_size, 1);
  std::vector<float> frequencies(shape.rope_size / 2);
  for (std::size_t i = 0; i < frequencies.size(); ++i)
    frequencies[i] = std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(frequencies.size()));
  return {.shape = {.attention = shape},
          .state_bytes = shape.state_bytes(),
          .page_bytes = shape.page_bytes(),
          .weights = {random.floats(size, 0.5F, 1), random.floats(size, 0.5F, 1),
                      random.floats(index_size, 0.5F, 1), random.floats(index_size, 0.5F, 1), frequencies},
          .inputs = {{shape.heads * size * (shape.gated ? 2 : 1), 2, false},
                     {shape.kv_heads * size, 2},
                     {shape.kv_heads * size},
                     {std::max(shape.indexer.heads, 1) * index_size, index_reach, false},
                     {index_size}},
          .out_width = shape.heads * size,
          .operation = [shape](const mixer_call& call) {
            const auto& [weights, inputs, out] = call;
            const bool normed = shape.head_size != 64;
            return attention_op{.shape = shape,
                                .state_offset = mixer_offset,
                                .page_offset = mixer_offset,
                                .query = out ? inputs[0] : nullptr,
                                .key = inputs[1],
                                .value = inputs[2],
                                .query_gain = normed ? weights[0] : nullptr,
                                .key_gain = normed ? weights[1] : nullptr,
                                .index_query = out ? inputs[3] : nullptr,
                                .index_key = inputs[4],
                                .index_query_gain = weights[2],
                                .index_key_gain = weights[3],
                                .frequencies = weights[4],
                                .out = out};
          }};
}

/// One index head that looks only at its last dimension: rounding the query cannot reorder the blocks, and
/// some of them tie.
mixer_case<attention_op> exact_choice_case(kv_format kv, int block, int budget) {
  auto mixer = attention_case(shape_of(2, 1, 64, kv, {1, 96, block, budget}));
  std::fill(mixer.weights[2].begin(), mixer.weights[2].end() - 1, 0.0F);
  return mixer;
}

/// The share of rows that differ by more than fp16 explains. One that holds a NaN counts as all.
double share_astray(const std::vector<float>& expected, const std::vector<float>& actual, int width) {
  REQUIRE(expected.size() == actual.size());
  const auto rows = static_cast<int>(expected.size()) / width;
  int astray = 0;
  for (int row = 0; row < rows; ++row) {
    const auto part = [&](const auto& all) {
      return std::vector<float>(&all[row * width], &all[row * width] + width);
    };
    const double error = relative_error(part(expected), part(actual));
    astray += std::isinf(error) ? rows : error > 0.03;
  }
  return static_cast<double>(astray) / rows;
}

/// The GPU's indexer rounds its queries to fp16, so a share of the rows may settle a near tie differently.
void check_attention(const mixer_case<attention_op>& mixer, int unheard, int length, double near_ties = 0) {
  CAPTURE(mixer.shape.attention.heads);
  CAPTURE(mixer.shape.attention.head_size);
  CAPTURE(unheard);
  const twin_plans plans = twin_plans_of(length, unheard);
  const std::vector<float> plain = play_on_gpu(mixer, plans.plain);
  CHECK(share_astray(play_on_cpu(mixer, plans.plain), plain, mixer.out_width) <= near_ties);
  CHECK(first_difference(plain, play_on_gpu(mixer, plans.ragged)) == no_difference);
}

TEST_CASE("dense attention agrees with the CPU, however its rows are grouped") {
  check_attention(attention_case(shape_of(6, 2, 64, kv_format::fp16)), 0, 70);
  check_attention(attention_case(shape_of(2, 2, 32, kv_format::int8)), 0, 20);
  check_attention(attention_case(shape_of(20, 1, 96, kv_format::fp16)), 50, 12);
  check_attention(attention_case(shape_of(3, 1, 160, kv_format::int8)), 25, 12);
}

TEST_CASE("attention crosses pages in a prompt and in a decode window") {
  check_attention(attention_case(shape_of(2, 1, 128, kv_format::int8)), 245, 20);
  check_attention(attention_case(shape_of(2, 1, 64, kv_format::fp16)), 240, 11);
}

TEST_CASE("a decode row's ranges grow with a long dense context") {
  const auto mixer = attention_case(shape_of(1, 1, 32, kv_format::fp16));
  const mixer_plan plan{{pass::prompt, {{0, 4094}}, 0, true}, decode_of({{0, 4}}, 9000)};
  CHECK(share_astray(play_on_cpu(mixer, plan), play_on_gpu(mixer, plan), mixer.out_width) == 0);
}

TEST_CASE("sparse attention agrees with the CPU, however its rows are grouped") {
  check_attention(attention_case(shape_of(12, 1, 256, kv_format::fp16, {4, 128, 4, 6})), 85, 30, 0.04);
  check_attention(attention_case(shape_of(4, 2, 64, kv_format::int8, {3, 64, 2, 7})), 0, 70, 0.04);
  check_attention(attention_case(shape_of(2, 1, 256, kv_format::int8, {1, 160, 8, 6})), 240, 11, 0.04);
  check_attention(exact_choice_case(kv_format::fp16, 2, 100), 1010, 11);
}

TEST_CASE("tied blocks go to the earlier") {
  const auto mixer = attention_case(shape_of(2, 1, 64, kv_format::fp16, {2, 32, 2, 150}), 0);
  check_attention(mixer, 1195, 11);
}

TEST_CASE("attention agrees with the CPU at full size" * doctest::skip(!real_gpu)) {
  for (const kv_format kv : {kv_format::fp16, kv_format::int8}) {
    const auto mixer = attention_case(shape_of(24, 2, 256, kv, {4, 128, 4, 512}));
    check_attention(mixer, 1950, 200, 0.05);
    check_attention(exact_choice_case(kv, 4, 512), 8100, 200);
    check_attention(mixer, 8100, 200, 0.15);
    check_attention(attention_case(shape_of(32, 4, 128, kv)), 0, 700);
  }
  // So many blocks that the rows are scored in two batches.
  check_attention(exact_choice_case(kv_format::fp16, 2, 64), 200'000, 100);
}

}  // namespace
}  // namespace strata::test
