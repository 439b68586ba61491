// The delta net and the n-gram convolution.

#include "kernels/mixer_plans.hpp"

namespace strata::test {
namespace {

using namespace detail;

mixer_case<delta_op> delta_case(const delta_shape& shape) {
  random_source random(1);
  const int heads = shape.value_heads, width = heads * shape.head_size;
  return {.shape = {.delta = shape},
          .state_bytes = shape.state_bytes(),
          .weights = {random.floats(shape.channels() * shape.taps), random.floats(heads, 0.05F, -0.06F),
                      random.floats(heads), random.floats(shape.head_size, 0.5F, 1)},
          .inputs = {{shape.channels(), 2}, {width, 3}, {heads, 3}, {heads, 3}},
          .out_width = width,
          .operation = [shape](const mixer_call& call) {
            const auto& [weights, inputs, out] = call;
            return delta_op{shape,      mixer_offset, inputs[0],  inputs[1],  inputs[2], inputs[3],
                            weights[0], weights[1],   weights[2], weights[3], out};
          }};
}

mixer_case<ngram_op> ngram_case(const stream_shape& streams, const ngram_shape& shape) {
  random_source random(2);
  const int total = streams.total();
  return {.shape = {.streams = streams, .ngram = shape},
          .state_bytes = ngram_shape::state_bytes(streams),
          .weights = {random.floats(total, 0.5F, 1), random.floats(total, 0.5F, 1),
                      random.floats(total, 0.5F, 1), random.floats(total * shape.taps)},
          .inputs = {{total}, {total}, {streams.width}},
          .operation = [=](const mixer_call& call) {
            const auto& [weights, inputs, out] = call;
            return ngram_op{streams,   shape,      mixer_offset, out,        inputs[1],
                            inputs[2], weights[0], weights[1],   weights[2], weights[3]};
          }};
}

template <class Operation>
void check_mixer(const mixer_case<Operation>& mixer, int length) {
  const twin_plans plans = twin_plans_of(length);
  const std::vector<float> plain = play_on_gpu(mixer, plans.plain);
  CHECK(relative_error(play_on_cpu(mixer, plans.plain), plain) < 1e-3);
  CHECK(first_difference(plain, play_on_gpu(mixer, plans.ragged)) == no_difference);
}

TEST_CASE("the delta net agrees with the CPU, however its rows are grouped") {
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

TEST_CASE("a provisional window leaves the delta net's logged rows free to be taken back") {
  const auto mixer =
      delta_case({.key_heads = 1, .value_heads = 2, .head_size = 64, .taps = 4, .epsilon = 1e-6F});
  const auto early = [](int rows) { return decode_of({{.sequence = 0, .rows = rows, .provisional = true}}); };
  mixer_plan plain{prompt_of(0, 5)};
  plain.insert(plain.end(), 15, decode_of({{0, 1}}));
  const mixer_plan hasty{prompt_of(0, 5),    decode_of({{0, 4}}),
                         early(4),           decode_of({{.sequence = 0, .rows = 3, .doubted = 6}}),
                         early(2),           early(3),
                         decode_of({{0, 5}})};
  const std::vector<float> actual = play_on_gpu(mixer, hasty), expected = play_on_cpu(mixer, hasty);
  CHECK(relative_error(expected, actual) < 1e-3);
  CHECK(first_difference(play_on_gpu(mixer, plain), actual) == no_difference);
  CHECK(first_difference(play_on_cpu(mixer, plain), expected) == no_difference);
}

TEST_CASE("the n-gram convolution agrees with the CPU, however its rows are grouped") {
  check_mixer(ngram_case({.width = 192, .count = 3, .epsilon = 1e-6F}, {.taps = 4, .dilation = 3}), 28);
  check_mixer(ngram_case({.width = 576, .count = 1, .epsilon = 1e-6F}, {.taps = 3, .dilation = 8}), 50);
}

TEST_CASE("the recurrent mixers agree with the CPU at full size" * doctest::skip(!real_gpu)) {
  check_mixer(delta_case({16, 48, 128, 4, false, true, 1e-6F}), 300);
  check_mixer(ngram_case({.width = 2560, .count = 4, .epsilon = 1e-6F}, {.taps = 4, .dilation = 3}), 100);
}

}  // namespace
}  // namespace strata::test
