// Runs the GPU kernels on ggml's quantisation test vectors, which hold extreme scales and every entry of
// every codebook.

#include "support/quant_vectors.hpp"
#include "kernels/harness.hpp"

namespace strata::test {
namespace {

using namespace detail;

host_matrix vectors_of(weight_format format) {
  host_matrix vectors{.format = format, .columns = sample_columns};
  vectors.bytes = sample_tensor<std::byte>(format);
  vectors.rows = static_cast<int>(vectors.bytes.size() / bytes_of(format, sample_columns));
  return vectors;
}

TEST_CASE("the quantisation vectors decode as in ggml") {
  for (const weight_format format : all_formats) {
    const std::string name(name_of(format));
    CAPTURE(name);
    const host_matrix vectors = vectors_of(format);
    const auto expected = sample_tensor<float>(format, ".expected");
    workbench bench(the_gpu());
    float* out = bench.poisoned(expected.size());
    bench.backend.run(bench.window_of(pass::prefill, vectors.rows),
                      embed_op{bench.upload(vectors.bytes), format, sample_columns, 1, 1, out});
    CHECK(std::ranges::equal(expected, bench.download(out, expected.size())));
  }
}

TEST_CASE("matmuls of the quantisation vectors have the CPU's bits in prefill and decode") {
  constexpr int rows = 3;
  const std::vector<float> input = random_source(4).floats(rows * sample_columns);
  for (const weight_format format : all_formats) {
    if (!is_quantised(format)) continue;
    const host_matrix vectors = vectors_of(format);
    for (const pass kind : {pass::prefill, pass::decode}) {
      const auto [expected, actual] = on_both([&](auto& bench) {
        float* out = bench.poisoned(rows * vectors.rows);
        bench.backend.run(bench.window_for({.widest_input = sample_columns}, kind, rows),
                          project_op{bench.upload(input), nullptr, 1, {{bench.load(vectors), out}}});
        return bench.download(out, rows * vectors.rows);
      });
      INFO(std::string(name_of(format)), ", pass ", static_cast<int>(kind));
      CHECK(first_difference(expected, actual) == no_difference);
    }
  }
}

}  // namespace
}  // namespace strata::test
