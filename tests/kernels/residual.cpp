#include "kernels/harness.hpp"

namespace strata::test {
namespace {

using namespace detail;

constexpr int widths[] = {8, 192, 2560, 5128};
constexpr double rounding = 1e-5;

TEST_CASE("embedding rows decode to the CPU's bits in every format") {
  constexpr int rows = 3;
  constexpr int copies = 2;
  random_source random(1);
  for (const weight_format format : all_formats) {
    const int width = is_quantised(format) ? 2304 + geometry_of(format).weights : 72;
    const auto packed = random.weights(format, rows * width);
    const auto [expected, actual] = on_both([&](auto& bench) {
      float* out = bench.poisoned(rows * copies * width);
      bench.backend.run(bench.window_of(pass::decode, rows),
                        embed_op{bench.upload(packed), format, width, copies, 1.7F, out});
      return bench.download(out, rows * copies * width);
    });
    INFO(std::string(name_of(format)));
    CHECK(first_difference(expected, actual) == no_difference);
  }
}

TEST_CASE("adding the pending residual gives the CPU's bits") {
  constexpr int rows = 3;
  random_source random(2);
  for (const int width : widths) {
    for (const bool weighted : {false, true}) {
      const stream_shape shape{.width = width, .count = 4};
      const auto residual = random.floats(rows * shape.total());
      const auto values = random.floats(rows * width);
      const auto weights = random.floats(rows * shape.count);
      const auto [expected, actual] = on_both([&](auto& bench) {
        float* x = bench.upload(residual);
        const window some = bench.window_of(pass::prefill, rows);
        bench.backend.run(some, add_residual_op{shape, x, {}});
        bench.backend.run(
            some, add_residual_op{
                      shape, x, {bench.upload(values), weighted ? bench.upload(weights) : nullptr, 0.3F}});
        return bench.download(x, residual.size());
      });
      CHECK(first_difference(expected, actual) == no_difference);
    }
  }
}

TEST_CASE("a norm adds the pending residual and normalises as the CPU's does") {
  constexpr int rows = 3;
  random_source random(3);
  for (const int width : widths) {
    for (const bool pending : {false, true}) {
      const auto residual = random.floats(rows * width);
      const auto values = random.floats(rows * width);
      const auto gain = random.floats(width, 0.5F, 1);
      const auto [expected, actual] = on_both([&](auto& bench) {
        float* x = bench.upload(residual);
        float* out = bench.poisoned(residual.size());
        const residual_update update{pending ? bench.upload(values) : nullptr, nullptr, 0.3F};
        bench.backend.run(bench.window_of(pass::decode, rows),
                          norm_op{{.width = width, .epsilon = 0.01F}, x, update, bench.upload(gain), out});
        return std::pair{bench.download(x, residual.size()), bench.download(out, residual.size())};
      });
      CHECK(first_difference(expected.first, actual.first) == no_difference);
      CHECK(relative_error(expected.second, actual.second) < rounding);
    }
  }
}

TEST_CASE("the draft layer's input is the CPU's") {
  constexpr int rows = 2;
  random_source random(4);
  for (const int width : widths) {
    for (const bool by_stream : {false, true}) {
      const stream_shape shape{.width = width, .count = 3, .epsilon = 0.01F};
      const auto embedding = random.floats(rows * width, 3);
      const auto residual = random.floats(rows * shape.total());
      const auto embedding_gain = random.floats(width, 0.5F, 1);
      const auto residual_gain = random.floats(shape.total(), 0.5F, 1);
      const auto [expected, actual] = on_both([&](auto& bench) {
        float* out = bench.poisoned(2 * residual.size());
        bench.backend.run(bench.window_of(pass::decode, rows),
                          draft_input_op{shape, by_stream, bench.upload(embedding), bench.upload(residual),
                                         bench.upload(embedding_gain), bench.upload(residual_gain), out});
        return bench.download(out, 2 * residual.size());
      });
      CHECK(relative_error(expected, actual) < rounding);
    }
  }
}

}  // namespace
}  // namespace strata::test
