#include <cmath>

#include "kernels/mixer_plans.hpp"

namespace strata::test {
namespace {

using namespace detail;

/// The fraction of tokens whose outputs differ by more than fp16 rounding explains. A NaN counts as all
/// tokens.
double mismatched_share(const std::vector<float>& expected, const std::vector<float>& actual, int width) {
  REQUIRE(expected.size() == actual.size());
  const auto rows = static_cast<int>(expected.size()) / width;
  int mismatched = 0;
  for (int row = 0; row < rows; ++row) {
    const auto part = [&](const auto& all) {
      return std::vector<float>(&all[row * width], &all[row * width] + width);
    };
    const double error = relative_error(part(expected), part(actual));
    mismatched += std::isinf(error) ? rows : error > 0.03;
  }
  return static_cast<double>(mismatched) / rows;
}

/// Checks the GPU against the CPU, and that regrouping the tokens changes no bit. The GPU's indexer rounds
/// its queries to fp16, so the fraction `near_ties` of the tokens may break a near tie differently.
void check_attention(const mixer_case<attention_op>& mixer, int unheard, int length, double near_ties = 0) {
  CAPTURE(mixer.shape.attention.heads);
  CAPTURE(mixer.shape.attention.head_size);
  CAPTURE(mixer.shape.attention.kv);
  CAPTURE(unheard);
  const twin_plans plans = twin_plans_of(length, unheard);
  const std::vector<float> plain = play_on_gpu(mixer, plans.plain);
  CHECK(mismatched_share(play_on_cpu(mixer, plans.plain), plain, mixer.out_width) <= near_ties);
  CHECK(first_difference(plain, play_on_gpu(mixer, plans.ragged)) == no_difference);
}

TEST_CASE("dense attention agrees with the CPU, however its tokens are batched") {
  check_attention(attention_case(attention_shape_of(6, 2, 64, kv_format::fp16)), 0, 70);
  check_attention(attention_case(attention_shape_of(2, 2, 32, kv_format::int8)), 0, 20);
  check_attention(attention_case(attention_shape_of(20, 1, 96, kv_format::fp16)), 50, 12);
  check_attention(attention_case(attention_shape_of(3, 1, 160, kv_format::int8)), 25, 12);
}

TEST_CASE("attention crosses KV pages in prefill and in decode") {
  check_attention(attention_case(attention_shape_of(2, 1, 128, kv_format::int8)), 245, 20);
  check_attention(attention_case(attention_shape_of(2, 1, 64, kv_format::fp16)), 240, 11);
}

TEST_CASE("sliding attention agrees with the CPU, also where its ring wraps") {
  check_attention(sliding_case(attention_shape_of(8, 1, 64, kv_format::fp16), 128), 490, 40);
  check_attention(sliding_case(attention_shape_of(2, 1, 256, kv_format::int8), 12), 0, 20);
  check_attention(sliding_case(attention_shape_of(1, 1, 128, kv_format::fp16), 300), 750, 11);
}

TEST_CASE("a sliding layer prefills a chunk that is longer than its ring") {
  check_attention(sliding_case(attention_shape_of(1, 1, 32, kv_format::fp16), 70), 100, 560);
}

TEST_CASE("heads of up to 512 agree with the CPU") {
  check_attention(attention_case(attention_shape_of(8, 1, 512, kv_format::fp16)), 130, 11);
  check_attention(sliding_case(attention_shape_of(4, 2, 320, kv_format::int8), 0), 0, 20);
}

TEST_CASE("latent attention agrees with the CPU, dense, tiled with choices, listed and offloaded") {
  check_attention(latent_case(3, kv_format::fp16, 2), 0, 45, 0.04);
  check_attention(latent_case(17, kv_format::int8, 3), 300, 11, 0.04);
  const mixer_plan plan{{pass::prefill, {{0, 600}}, 0, true}, decode_of({{0, 3, 2}}), decode_of({{0, 2}})};
  CHECK(first_difference(play_on_gpu(latent_case(1, kv_format::int8, 40), plan),
                         play_on_gpu(latent_case(1, kv_format::int8, 40, true), plan)) == no_difference);
}

TEST_CASE("GLM's attention agrees with the CPU at full size" * doctest::skip(!real_gpu)) {
  for (const int unheard : {1990, 8150})
    check_attention(latent_case(64, kv_format::fp16, 512), unheard, 100, 0.04);
}

TEST_CASE("gpt-oss's and Gemma 4's attention agree with the CPU at full size" * doctest::skip(!real_gpu)) {
  for (const kv_format kv : {kv_format::fp16, kv_format::int8}) {
    check_attention(sliding_case(attention_shape_of(64, 8, 64, kv), 128), 300, 700);
    // Of these millions of normed values, a few lie so near the middle of two int8 levels that the processors
    // round them differently. That shows in a token that attends mostly to such a value.
    check_attention(sliding_case(attention_shape_of(16, 8, 256, kv), 1024), 900, 1400,
                    kv == kv_format::int8 ? 0.002 : 0);
    check_attention(sliding_case(attention_shape_of(16, 2, 512, kv), 0), 5000, 300);
  }
}

TEST_CASE("a decode token's split-K ranges grow with a long dense context") {
  const auto mixer = attention_case(attention_shape_of(1, 1, 32, kv_format::fp16));
  const mixer_plan plan{{pass::prefill, {{0, 4094}}, 0, true}, decode_of({{0, 4}}, 9000)};
  CHECK(mismatched_share(play_on_cpu(mixer, plan), play_on_gpu(mixer, plan), mixer.out_width) == 0);
}

TEST_CASE("sparse attention agrees with the CPU, however its tokens are batched") {
  check_attention(attention_case(attention_shape_of(12, 1, 256, kv_format::fp16, {4, 128, 4, 6})), 85, 30,
                  0.04);
  check_attention(attention_case(attention_shape_of(4, 2, 64, kv_format::int8, {3, 64, 2, 7})), 0, 70, 0.04);
  check_attention(attention_case(attention_shape_of(2, 1, 256, kv_format::int8, {1, 160, 8, 6})), 240, 11,
                  0.04);
  check_attention(exact_choice_case(kv_format::fp16, 2, 100), 1010, 11);
}

TEST_CASE("very sparse top-k selects the same blocks when it prefilters by octet maxima") {
  // Prefiltering starts at 288 positions.
  check_attention(exact_choice_case(kv_format::fp16, 2, 6), 280, 40);
  check_attention(exact_choice_case(kv_format::int8, 4, 3), 2390, 11);
  check_attention(attention_case(attention_shape_of(2, 1, 64, kv_format::fp16, {2, 32, 2, 5}), 0), 700, 11);
}

TEST_CASE("KV offload and its block cache change no bit") {
  // Two offloaded pages compete for a cache of one page, and most blocks are selected.
  const mixer_plan plan = twin_plans_of(11, 745).ragged;
  for (const auto& [kv, block] :
       {std::pair{kv_format::fp16, 4}, {kv_format::int8, 2}, {kv_format::int8, 8}}) {
    const int budget = 480 / block;
    CHECK(first_difference(play_on_gpu(exact_choice_case(kv, block, budget), plan),
                           play_on_gpu(offloaded_case(kv, block, budget), plan)) == no_difference);
  }
}

TEST_CASE("of blocks with tied scores the earlier is selected") {
  const auto mixer = attention_case(attention_shape_of(2, 1, 64, kv_format::fp16, {2, 32, 2, 150}), 0);
  check_attention(mixer, 1195, 11);
}

TEST_CASE("attention agrees with the CPU at full size" * doctest::skip(!real_gpu)) {
  for (const kv_format kv : {kv_format::fp16, kv_format::int8}) {
    const auto mixer = attention_case(attention_shape_of(24, 2, 256, kv, {4, 128, 4, 512}));
    check_attention(mixer, 1950, 200, 0.05);
    check_attention(exact_choice_case(kv, 4, 512), 8100, 200);
    check_attention(mixer, 8100, 200, 0.15);
    check_attention(attention_case(attention_shape_of(32, 4, 128, kv)), 0, 700);
  }
  check_attention(exact_choice_case(kv_format::fp16, 4, 512), 131'000, 100);
  // This context has so many blocks that the indexer scores the tokens in two batches.
  check_attention(exact_choice_case(kv_format::fp16, 2, 64), 200'000, 100);
}

}  // namespace
}  // namespace strata::test
