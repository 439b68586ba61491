// ggml's quantisation vectors, which hold extreme scales and every entry of every codebook.

#include "kernels/harness.hpp"
#include "strata/gguf/model_file.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

using namespace detail;

constexpr int columns = 512;

template <class T>
std::vector<T> read_tensor(const std::string& name) {
  static const model_file file = model_file::open(data_path("quants.gguf"));
  const tensor_info* tensor = file.find(name);
  REQUIRE(tensor != nullptr);
  std::vector<T> values(tensor->bytes / sizeof(T));
  file.read(*tensor, 0, std::as_writable_bytes(std::span(values)));
  return values;
}

host_matrix vectors_of(weight_format format) {
  host_matrix vectors{.format = format, .columns = columns};
  vectors.bytes = read_tensor<std::byte>(std::string(name_of(format)));
  vectors.rows = static_cast<int>(vectors.bytes.size() / bytes_of(format, columns));
  return vectors;
}

TEST_CASE("the quantisation vectors decode as in ggml") {
  for (const weight_format format : all_formats) {
    const std::string name(name_of(format));
    CAPTURE(name);
    const host_matrix vectors = vectors_of(format);
    const auto expected = read_tensor<float>(name + ".expected");
    workbench bench(the_gpu());
    float* out = bench.poisoned(expected.size());
    bench.backend.run(bench.window_of(pass::prompt, vectors.rows),
                      embed_op{bench.upload(vectors.bytes), format, columns, 1, 1, out});
    CHECK(std::ranges::equal(expected, bench.download(out, expected.size())));
  }
}

TEST_CASE("products of the quantisation vectors have the CPU's bits, by both paths") {
  constexpr int rows = 3;
  const std::vector<float> input = random_source(4).floats(rows * columns);
  for (const weight_format format : all_formats) {
    if (!is_quantised(format)) continue;
    const host_matrix vectors = vectors_of(format);
    for (const pass kind : {pass::prompt, pass::decode}) {
      const auto [expected, actual] = on_both([&](auto& bench) {
        float* out = bench.poisoned(rows * vectors.rows);
        bench.backend.run(bench.window_for({.widest_input = columns}, kind, rows),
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
