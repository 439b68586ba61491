// Tests of the projections, the hyper-connection and the experts in prefill, against the CPU back end.

#include <numeric>

#include "harness.hpp"

#ifdef STRATA_GPU_EMULATED
#include "emulator/features.hpp"
#include "emulator/shared_limit.hpp"
#endif

namespace strata::test {
namespace {

using namespace detail;

std::vector<float> rows_of(const std::vector<float>& all, std::size_t width, int first, int count) {
  return {all.begin() + first * width, all.begin() + (first + count) * width};
}

/// Random activations, of which a few are multiplied by `outlier`. A large factor takes them beyond fp16's
/// range.
std::vector<float> activations(random_source& random, std::size_t count, float outlier = 8) {
  std::vector<float> values = random.floats(count);
  for (std::size_t i = 0; i < count; i += 397) values[i] *= outlier;
  return values;
}

/// A column count that ends in a short group, if the format's block size allows one.
int ragged_columns(weight_format format) {
  const int block = geometry_of(format).weights;
  return block == 256 ? 512 : 256 + std::max(block, 40 / block * block);
}

struct projection_case {
  std::vector<host_matrix> matrices;
  std::vector<float> input, gate;

  int columns() const { return matrices.front().columns; }
  int rows() const { return static_cast<int>(input.size()) / columns(); }

  /// Runs the projection, and returns the outputs of each matrix.
  template <class Bench>
  std::vector<std::vector<float>> operator()(Bench& bench) const {
    project_op op{bench.upload(input), gate.empty() ? nullptr : bench.upload(gate), 0, {}};
    for (const host_matrix& weights : matrices)
      op.targets[op.count++] = {bench.load(weights), bench.poisoned(rows() * weights.rows)};
    bench.backend.run(bench.window_for({.widest_input = columns()}, pass::prefill, rows()), op);
    std::vector<std::vector<float>> results(op.count);
    for (int t = 0; t < op.count; ++t)
      results[t] = bench.download(op.targets[t].out, rows() * matrices[t].rows);
    return results;
  }

  void check() const {
    const auto [expected, actual] = on_both(*this);
    for (std::size_t t = 0; t < matrices.size(); ++t) {
      const weight_format format = matrices[t].format;
      INFO(name_of(format), ", target ", t);
      if (is_quantised(format)) {
        CHECK(first_difference(expected[t], actual[t]) == no_difference);
      } else {
        CHECK(relative_error(expected[t], actual[t]) < (format == weight_format::bf16 ? 4e-2 : 3e-4));
      }
    }
  }
};

TEST_CASE("a prefill projection matches the CPU's in every format") {
  random_source random(1);
  for (const weight_format format : all_formats) {
    const int columns = ragged_columns(format);
    projection_case{{random.matrix(format, real_gpu ? 301 : 37, columns)},
                    activations(random, (real_gpu ? 150 : 11) * columns, 1e5F),
                    {}}
        .check();
  }
}

TEST_CASE("a long prefill's projection, whose weights are unpacked beforehand, matches the CPU's") {
  using enum weight_format;
#ifdef STRATA_GPU_EMULATED
  const std::size_t usual_limit =
      std::exchange(gpu::emulator::shared_limit, gpu::emulator::geforce_shared_bytes);
#endif
  gpu::backend geforce({.threads = 1});
  random_source random(6);
  const auto check = [&](weight_format format, int outputs, int columns) {
    INFO(name_of(format));
    const projection_case project{{random.matrix(format, outputs, columns)},
                                  activations(random, (real_gpu ? 4099 : 515) * columns),
                                  {}};
    workbench bench(geforce);
    CHECK(first_difference(on_cpu(project)[0], project(bench)[0]) == no_difference);
  };
  for (const weight_format format : all_formats) {
    // Between them, these three have every kind of scale.
    const bool is_typical = format == iq4_nl || format == q4_k || format == iq2_s;
    if (real_gpu ? is_quantised(format) : is_typical)
      check(format, real_gpu ? 1301 : 5, ragged_columns(format));
  }
  check(q3_k, real_gpu ? 11000 : 388, 256);  // Several bands, which on a GPU do not all fit at once.
#ifdef STRATA_GPU_EMULATED
  gpu::emulator::shared_limit = usual_limit;
#endif
}

TEST_CASE("a gated prefill projection serves targets of mixed formats") {
  using enum weight_format;
  random_source random(2);
  const int rows = real_gpu ? 4096 : 19, columns = real_gpu ? 2560 : 256;
  projection_case{
      {random.matrix(q4_k, 132, columns), random.matrix(bf16, 130, columns), random.matrix(q2_0, 8, columns),
       random.matrix(f32, 67, columns), random.matrix(bf16, 1, columns), random.matrix(q3_k, 4, columns)},
      activations(random, rows * columns),
      random.floats(rows * columns, 4)}
      .check();
}

TEST_CASE("a token's prefill projection does not depend on the other tokens") {
  using enum weight_format;
  random_source random(3);
  const int rows = real_gpu ? 4099 : 387, columns = real_gpu ? 640 : 32, outputs = real_gpu ? 300 : 12;
  const projection_case whole{{random.matrix(iq4_nl, outputs, columns), random.matrix(bf16, outputs, columns),
                               random.matrix(f16, outputs, columns)},
                              activations(random, rows * columns),
                              {}};
  whole.check();
  const auto together = on_gpu(whole);
  const auto apart = on_gpu(projection_case{whole.matrices, rows_of(whole.input, columns, rows - 6, 5), {}});
  for (std::size_t t = 0; t < together.size(); ++t)
    CHECK(first_difference(rows_of(together[t], outputs, rows - 6, 5), apart[t]) == no_difference);
}

struct hyper_results {
  std::vector<float> residual, out, weights;
};

struct hyper_connection_case {
  stream_shape shape;
  int rows;
  host_matrix down, up, inject;
  std::vector<float> residual, values, weights, gain;

  hyper_connection_case(stream_shape streams, int row_count, weight_format format,
                        weight_format inject_format)
      : shape(streams), rows(row_count) {
    random_source random(4);
    down = random.matrix(format, shape.rank, shape.total());
    up = random.matrix(format, shape.total(), shape.rank);
    inject = random.matrix(inject_format, shape.count, shape.total());
    residual = random.floats(rows * shape.total(), 300);
    values = random.floats(rows * shape.width, 100);
    weights = random.floats(rows * shape.count, 1, 1);
    gain = random.floats(shape.total(), 0.5F, 1);
  }

  /// Runs `count` tokens from `first` on. `bare` leaves out the pending update, which a model's first
  /// hyper-connection lacks, and `inject`, which its last one lacks.
  template <class Bench>
  hyper_results run(Bench& bench, int first, int count, bool bare = false) const {
    const auto upload = [&](const std::vector<float>& all) {
      return bench.upload(rows_of(all, all.size() / rows, first, count));
    };
    const hyper_connection_op op{
        shape,
        upload(residual),
        bare ? residual_update{} : residual_update{upload(values), upload(weights), 0.5F},
        bench.upload(gain),
        bench.load(down),
        bench.load(up),
        bare ? matrix{} : bench.load(inject),
        bench.poisoned(count * shape.width),
        bare ? nullptr : bench.poisoned(count * shape.count)};
    bench.backend.run(
        bench.window_for({.streams = shape, .widest_input = shape.total()}, pass::prefill, count), op);
    return {bench.download(op.residual, count * shape.total()), bench.download(op.out, count * shape.width),
            bench.download(op.out_weights, bare ? 0 : count * shape.count)};
  }

  hyper_results check(double tolerance, bool bare = false) const {
    const auto [expected, actual] = on_both([&](auto& bench) { return run(bench, 0, rows, bare); });
    CHECK(relative_error(expected.residual, actual.residual) < 1e-6);
    CHECK(relative_error(expected.out, actual.out) < tolerance);
    if (!bare) CHECK(relative_error(expected.weights, actual.weights) < tolerance);
    return actual;
  }
};

TEST_CASE("the prefill hyper-connection matches the CPU's") {
  using enum weight_format;
  hyper_connection_case({40, 4, 24, 1e-6F}, 35, f32, f32).check(1e-4);
  hyper_connection_case({32, 4, 8, 1e-6F}, 3, f16, f32).check(1e-4, true);
  hyper_connection_case({24, 6, 16, 1e-6F}, 5, bf16, bf16).check(1e-2);
  hyper_connection_case({64, 2, 32, 1e-6F}, 5, q8_0, f32).check(2e-2);
  hyper_connection_case({520, 4, 8, 1e-6F}, 2, bf16, bf16).check(1e-2);
}

TEST_CASE("a token's prefill hyper-connection does not depend on the other tokens") {
  const stream_shape shape = real_gpu ? stream_shape{2560, 4, 320, 1e-6F} : stream_shape{32, 4, 8, 1e-6F};
  const hyper_connection_case mix(shape, real_gpu ? 520 : 770, weight_format::bf16, weight_format::bf16);
  const hyper_results together = mix.check(2e-2);
  const hyper_results apart = on_gpu([&](auto& bench) { return mix.run(bench, 383, 3); });
  CHECK(first_difference(rows_of(together.out, shape.width, 383, 3), apart.out) == no_difference);
  CHECK(first_difference(rows_of(together.weights, shape.count, 383, 3), apart.weights) == no_difference);
}

#ifdef STRATA_GPU_EMULATED
TEST_CASE("the prefill hyper-connection matches the CPU's on a GPU without BF16 MMA") {
  using enum weight_format;
  gpu::has_bf16_mma = false;
  hyper_connection_case({40, 4, 24, 1e-6F}, 35, f32, f32).check(1e-4);
  hyper_connection_case({32, 4, 8, 1e-6F}, 770, bf16, bf16).check(2e-2);
  gpu::has_bf16_mma = true;
}
#endif

/// Experts with the given numbers of selections, in descending order, scattered at random over the tokens.
struct experts_case {
  expert_shape shape;
  std::vector<int> counts;
  std::vector<std::byte> packed;
  std::vector<std::int32_t> order;
  std::vector<float> input;

  experts_case(expert_shape experts, std::vector<int> selections)
      : shape(experts), counts(std::move(selections)) {
    random_source random(5);
    shape.count = static_cast<int>(counts.size());
    packed.resize(shape.packed_bytes() * counts.size());
    for (std::size_t at = 0; at < packed.size(); at += shape.packed_bytes()) {
      std::ranges::copy(random.weights(shape.gate, shape.weights()), &packed[at]);
      std::ranges::copy(random.weights(shape.up, shape.weights()), &packed[at + shape.up_offset()]);
      std::ranges::copy(random.weights(shape.down, shape.weights()), &packed[at + shape.down_offset()]);
    }
    order.resize(round_up(std::reduce(counts.begin(), counts.end()), shape.top_k));
    std::iota(order.begin(), order.end(), 0);
    for (int i = static_cast<int>(order.size()); i > 1; --i) std::swap(order[i - 1], order[random.below(i)]);
    input = activations(random, order.size() / shape.top_k * shape.width);
  }

  /// Runs the last expert first and by itself, as if it were in the expert cache and the others had to be
  /// copied to the GPU.
  template <class Bench>
  std::vector<float> operator()(Bench& bench) const {
    const std::byte* weights = bench.upload(packed);
    std::vector<expert_group> groups;
    int total = 0;
    for (const int count : counts) {
      groups.push_back({weights + groups.size() * shape.packed_bytes(), total, count});
      total += count;
    }
    const routed_layer layer{
        .shape = shape, .input = bench.upload(input), .outputs = bench.zeros(order.size() * shape.width)};
    const window rows =
        bench.window_for({.experts = shape}, pass::prefill, static_cast<int>(order.size()) / shape.top_k);
    const expert_group* listed = bench.upload(groups);
    const std::int32_t* selections = bench.upload(order);
    const int others = shape.count - 1, last = counts.back();
    bench.backend.run(rows, grouped_experts_op{layer, listed + others, selections, 1, last, last});
    bench.backend.run(rows,
                      grouped_experts_op{layer, listed, selections, others, total - last, counts.front()});
    return bench.download(layer.outputs, order.size() * shape.width);
  }

  void check() const {
    INFO(name_of(shape.gate), " ", name_of(shape.up), " ", name_of(shape.down));
    const auto [expected, actual] = on_both(*this);
    CHECK(first_difference(expected, actual) == no_difference);
  }
};

TEST_CASE("grouped experts equal the CPU's to the bit") {
  using enum weight_format;
  experts_case({192, 64, 0, 3, q2_0, q2_0, q2_0}, {131, 64, 17, 1, 1}).check();
  experts_case({256, 32, 0, 2, iq2_s, q4_k, iq4_nl}, {9, 3, 2}).check();
  experts_case({32, 256, 0, 2, q5_1, q8_0, q6_k}, {4, 1}).check();
  experts_case({72, 32, 0, 2, f32, bf16, q4_0}, {3, 2}).check();
  experts_case({96, 40, 0, 1, mxfp4, f16, bf16}, {3, 2}).check();
}

TEST_CASE("an expert's tallest tiles equal the CPU's to the bit in every format") {
  for (const weight_format format : all_formats) {
    if (!is_quantised(format)) continue;
    experts_case({std::max(geometry_of(format).weights, 64), 32, 0, 1, format, format, weight_format::q8_0},
                 {97, 1})
        .check();
  }
}

TEST_CASE("many grouped experts equal the CPU's to the bit") {
  using enum weight_format;
  std::vector<int> counts(real_gpu ? 48 : 36);
  for (std::size_t i = 0; i < counts.size(); ++i)
    counts[i] = 1 + (real_gpu ? 400 : 20) / static_cast<int>(i + 1);
  experts_case(real_gpu ? expert_shape{2560, 640, 0, 10, q2_0, q2_0, q2_0}
                        : expert_shape{288, 32, 0, 4, q4_0, q4_0, q4_0},
               counts)
      .check();
}

}  // namespace
}  // namespace strata::test
