// Tests of the projections and the hyper-connection in decode, against the CPU back end.

#include <algorithm>
#include <span>

#include "kernels/harness.hpp"

#ifdef STRATA_GPU_EMULATED
#include "emulator/features.hpp"
#endif

namespace strata::test {
namespace {

using namespace detail;
using enum weight_format;

struct projection_case {
  std::vector<host_matrix> matrices;
  std::vector<float> input, gate;

  projection_case(std::initializer_list<std::pair<weight_format, int>> targets, int columns, int rows,
                  bool gated = false) {
    random_source random(columns + rows);
    for (const auto& [format, count] : targets) matrices.push_back(random.matrix(format, count, columns));
    input = random.floats(rows * columns);
    std::fill_n(input.begin(), std::min(columns / 2, 64), 0.0F);
    if (gated) gate = random.floats(input.size(), 4);
  }

  /// Returns a function that projects `count` tokens from `first` on, and returns each matrix's outputs.
  auto on_rows(int first, int count) const {
    return [=, this](auto& bench) {
      const int columns = matrices.front().columns;
      project_op op{bench.upload(input) + first * columns, nullptr, 0, {}};
      if (!gate.empty()) op.gate = bench.upload(gate) + first * columns;
      for (const host_matrix& weights : matrices)
        op.targets[op.count++] = {bench.load(weights), bench.poisoned(count * weights.rows)};
      model_shape shape;
      shape.widest_input = columns;
      bench.backend.run(bench.window_for(shape, pass::decode, count), op);
      std::vector<std::vector<float>> results;
      results.reserve(op.count);
      for (int i = 0; i < op.count; ++i)
        results.push_back(bench.download(op.targets[i].out, count * matrices[i].rows));
      return results;
    };
  }

  /// Checks that the GPU agrees with the CPU, and that the last token gets the same bits when it runs alone.
  void check() const {
    const int columns = matrices.front().columns, rows = static_cast<int>(input.size()) / columns;
    const auto [expected, actual] = on_both(on_rows(0, rows));
    const auto alone = on_gpu(on_rows(rows - 1, 1));
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      INFO(name_of(matrices[i].format), ", ", matrices[i].rows, " by ", columns, ", ", rows, " rows");
      if (is_quantised(matrices[i].format)) {
        CHECK(first_difference(expected[i], actual[i]) == no_difference);
      } else {
        CHECK(relative_error(expected[i], actual[i]) < 2e-5);
      }
      CHECK(first_difference({actual[i].end() - matrices[i].rows, actual[i].end()}, alone[i]) ==
            no_difference);
    }
  }
};

TEST_CASE("decode GEMV matches the CPU in every format") {
  for (const weight_format format : all_formats) {
    const int block = std::max(geometry_of(format).weights, 8);
    projection_case({{format, 131}}, 2560, 3).check();
    projection_case({{format, 37}}, 3 * block, 2, true).check();
    projection_case({{format, 21}}, 512 + block, 11).check();
  }
}

TEST_CASE("decode GEMV takes matrices of different formats in one launch") {
  projection_case({{q3_k, 200}, {iq4_xs, 97}, {bf16, 48}, {f32, 1}, {q2_0, 64}, {iq2_s, 30}}, 2560, 4)
      .check();
  projection_case({{f16, 19}, {q4_1, 300}, {q2_k, 7}}, 768, 5, true).check();
  projection_case({{bf16, 3}, {q8_0, 1}}, 64, 1).check();
}

TEST_CASE("decode GEMV applies SwiGLU to its input") {
  projection_case({{iq4_nl, 96}}, 640, 3, true).check();
  projection_case({{iq4_nl, 32}}, 32, max_decode_rows, true).check();
}

TEST_CASE("decode GEMV handles long rows, many rows and many tokens") {
  projection_case({{q4_k, 23}}, 6144, 8).check();
  projection_case({{q6_k, 9}}, 17408, 4, true).check();
  projection_case({{q8_0, 3}}, 28672, 2).check();
  projection_case({{q8_0, 40}, {f16, 9}}, 5120, 21).check();
  projection_case({{iq4_nl, 50}}, 192, 4 * max_decode_rows).check();
  projection_case({{q5_0, 4915}}, 576, 2).check();
}

TEST_CASE("decode GEMV matches the CPU at a large model's sizes" * doctest::skip(!real_gpu)) {
  for (const int rows : {1, 4, 13}) {
    projection_case({{q3_k, 10240}, {iq4_xs, 6144}, {bf16, 48}, {bf16, 48}}, 2560, rows).check();
    projection_case({{iq3_s, 2560}}, 6144, rows).check();
    projection_case({{q5_k, 49155}}, 2560, rows).check();
  }
}

host_matrix as_floats(const host_matrix& stored) {
  std::vector<float> values(static_cast<std::size_t>(stored.rows) * stored.columns);
  decode_row(stored.format, stored.bytes.data(), static_cast<int>(values.size()), values.data());
  const std::span bytes = std::as_bytes(std::span(values));
  return {f32, stored.rows, stored.columns, {bytes.begin(), bytes.end()}};
}

struct hyper_case {
  stream_shape shape;
  host_matrix down, up, inject;
  std::vector<float> residual, values, weights, gain;
  bool residual_add = true, weighted = true;
  host_matrix maker{};  ///< If it has rows, the residual update is this matrix times `values`.

  hyper_case(stream_shape streams, weight_format inward, weight_format outward, bool injects = true)
      : shape(streams) {
    random_source random(shape.width);
    down = random.matrix(inward, shape.rank, shape.total());
    up = random.matrix(outward, shape.total(), shape.rank);
    inject = random.matrix(inward, injects ? shape.count : 0, shape.total());
    residual = random.floats(max_decode_rows * shape.total(), 3);
    values = random.floats(max_decode_rows * shape.width);
    weights = random.floats(max_decode_rows * shape.count, 1, 1);
    gain = random.floats(shape.total(), 0.5F, 1);
  }

  /// Returns a function that runs `count` tokens from `first` on, and returns the residual, the output and,
  /// if there is an `inject`, the output weights.
  auto on_rows(int first, int count) const {
    return [=, this](auto& bench) {
      hyper_connection_op op{};
      op.shape = shape;
      op.residual = bench.upload(residual) + first * shape.total();
      op.update.scale = 0.75F;
      if (residual_add) op.update.values = bench.upload(values) + first * shape.width;
      if (weighted) op.update.weights = bench.upload(weights) + first * shape.count;
      op.gain = bench.upload(gain);
      op.down = bench.load(down);
      op.up = bench.load(up);
      op.out = bench.poisoned(count * shape.width);
      if (inject.rows > 0) {
        op.inject = bench.load(inject);
        op.out_weights = bench.poisoned(count * shape.count);
      }
      model_shape model;
      model.streams = shape;
      model.widest_input = shape.width;
      const window rows = bench.window_for(model, pass::decode, count);
      if (maker.rows > 0) {
        const project_op making{
            op.update.values, nullptr, 1, {{bench.load(maker), bench.poisoned(count * shape.width)}}};
        bench.backend.run(rows, making);
        op.update.values = making.targets[0].out;
      }
      bench.backend.run(rows, op);
      std::vector results{bench.download(op.residual, count * shape.total()),
                          bench.download(op.out, count * shape.width)};
      if (inject.rows > 0) results.push_back(bench.download(op.out_weights, count * shape.count));
      return results;
    };
  }

  void check(int rows, double tolerance = 1e-4, const hyper_case* on_host = nullptr) const {
    const auto expected = on_cpu((on_host ? on_host : this)->on_rows(0, rows));
    const auto actual = on_gpu(on_rows(0, rows));
    const auto alone = on_gpu(on_rows(rows - 1, 1));
    for (std::size_t i = 0; i < expected.size(); ++i) {
      INFO(name_of(down.format), ", width ", shape.width, ", ", rows, " rows, result ", i);
      CHECK(relative_error(expected[i], actual[i]) < tolerance);
      CHECK(first_difference({actual[i].end() - alone[i].size(), actual[i].end()}, alone[i]) ==
            no_difference);
    }
  }
};

TEST_CASE("the decode hyper-connection matches the CPU with 16-bit matrices") {
  for (const weight_format format : {bf16, f16}) {
    for (const int rows : {2, 3, 8, 21}) hyper_case({128, 4, 32, 1e-6F}, format, format).check(rows);
    hyper_case({328, 3, 72, 1e-6F}, format, format).check(5);
  }
  hyper_case first({64, 2, 320, 1e-6F}, bf16, bf16, false);
  first.weighted = false;
  first.check(4);
  first.residual_add = false;
  first.check(7);
}

TEST_CASE("the decode hyper-connection matches the CPU with Q8_0 matrices") {
  std::vector<stream_shape> shapes{{128, 4, 32, 1e-6F}, {288, 3, 96, 1e-6F}};
  if (real_gpu) shapes.push_back({2560, 4, 320, 1e-6F});
  for (const stream_shape& shape : shapes) {
    for (const weight_format injected : {q8_0, f32}) {
      hyper_case stored(shape, q8_0, q8_0);
      stored.inject = random_source(2).matrix(injected, shape.count, shape.total());
      // The CPU rounds the inputs of a Q8_0 matrix to int8 and the GPU does not, so it gets the weights as
      // F32.
      hyper_case exact = stored;
      for (host_matrix* each : {&exact.down, &exact.up, &exact.inject}) *each = as_floats(*each);
      for (const int rows : {2, 5, 21}) stored.check(rows, 1e-3, &exact);
    }
  }
}

TEST_CASE("the projection that computes a pending residual update also adds it") {
  for (const stream_shape& shape : {stream_shape{96, 4, 32, 1e-6F}, {64, 3, 32, 1e-6F}, {32, 5, 32, 1e-6F}}) {
    hyper_case fed(shape, bf16, bf16);
    fed.maker = random_source(1).matrix(q4_0, shape.width, shape.width);
    fed.weighted = shape.count != 3;
    for (const int rows : {3, 10}) fed.check(rows);
  }
}

#ifdef STRATA_GPU_EMULATED

TEST_CASE("the decode hyper-connection matches the CPU on a GPU without BF16 MMA") {
  gpu::has_bf16_mma = false;
  hyper_case large_values({328, 3, 72, 1e-6F}, bf16, bf16);
  for (float& value : large_values.residual) value *= 1e6F;
  large_values.check(5);
  gpu::has_bf16_mma = true;
}

#endif

TEST_CASE("the decode hyper-connection matches the CPU on its generic path") {
  hyper_case({128, 4, 32, 1e-6F}, f32, f32).check(3);
  hyper_case({72, 6, 328, 1e-6F}, bf16, f16, false).check(8);
  // A difference in the norm's last bit can change an activation's int8 code, so the tolerance is wider.
  hyper_case({192, 4, 64, 1e-6F}, q8_0, q4_0).check(4, 5e-3);
}

TEST_CASE("the decode hyper-connection matches the CPU at a large model's sizes" * doctest::skip(!real_gpu)) {
  const hyper_case large({2560, 4, 320, 1e-6F}, bf16, bf16);
  for (const int rows : {2, 4, 8, max_decode_rows}) large.check(rows);
}

}  // namespace
}  // namespace strata::test
