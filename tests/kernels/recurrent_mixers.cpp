// Tests of the gated delta net and the n-gram convolution, against the CPU back end.

#include "kernels/mixer_plans.hpp"

namespace strata::test {
namespace {

using namespace detail;

template <class Operation>
void check_mixer(const mixer_case<Operation>& mixer, int length) {
  const twin_plans plans = twin_plans_of(length);
  const std::vector<float> plain = play_on_gpu(mixer, plans.plain);
  CHECK(relative_error(play_on_cpu(mixer, plans.plain), plain) < 1e-3);
  CHECK(first_difference(plain, play_on_gpu(mixer, plans.ragged)) == no_difference);
}

TEST_CASE("the delta net agrees with the CPU, however its tokens are batched") {
  const delta_shape shapes[] = {
      {.key_heads = 2, .value_heads = 6, .head_size = 128, .taps = 4, .sigmoid_gate = true, .epsilon = 1e-6F},
      {.key_heads = 2, .value_heads = 4, .head_size = 64, .taps = 8, .heads_grouped = true, .epsilon = 1e-6F},
      {.key_heads = 3, .value_heads = 3, .head_size = 32, .taps = 2, .epsilon = 1e-3F},
      {.key_heads = 1, .value_heads = 5, .head_size = 32, .taps = 5, .epsilon = 1e-6F}};
  for (const delta_shape& shape : shapes) {
    CAPTURE(shape.value_heads);
    check_mixer(delta_case(shape), 43);
  }
}

TEST_CASE("a provisional window lets the delta net's logged tokens be rolled back") {
  const auto mixer =
      delta_case({.key_heads = 1, .value_heads = 2, .head_size = 64, .taps = 4, .epsilon = 1e-6F});
  const auto early = [](int rows) { return decode_of({{.sequence = 0, .rows = rows, .provisional = true}}); };
  mixer_plan plain{prefill_of(0, 5)};
  plain.insert(plain.end(), 15, decode_of({{0, 1}}));
  const mixer_plan hasty{prefill_of(0, 5),   decode_of({{0, 4}}),
                         early(4),           decode_of({{.sequence = 0, .rows = 3, .rolled_back = 6}}),
                         early(2),           early(3),
                         decode_of({{0, 5}})};
  const std::vector<float> actual = play_on_gpu(mixer, hasty), expected = play_on_cpu(mixer, hasty);
  CHECK(relative_error(expected, actual) < 1e-3);
  CHECK(first_difference(play_on_gpu(mixer, plain), actual) == no_difference);
  CHECK(first_difference(play_on_cpu(mixer, plain), expected) == no_difference);
}

TEST_CASE("the n-gram convolution agrees with the CPU, however its tokens are batched") {
  check_mixer(ngram_case({.width = 192, .count = 3, .epsilon = 1e-6F}, {.taps = 4, .dilation = 3}), 28);
  check_mixer(ngram_case({.width = 576, .count = 1, .epsilon = 1e-6F}, {.taps = 3, .dilation = 8}), 50);
}

TEST_CASE("the recurrent mixers agree with the CPU at full size" * doctest::skip(!real_gpu)) {
  check_mixer(delta_case({16, 48, 128, 4, false, true, 1e-6F}), 300);
  check_mixer(ngram_case({.width = 2560, .count = 4, .epsilon = 1e-6F}, {.taps = 4, .dilation = 3}), 100);
}

}  // namespace
}  // namespace strata::test
