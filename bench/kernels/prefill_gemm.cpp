// Benchmarks of the GEMMs of one Qwen3.8-Flash-Next layer, for a full prefill chunk and for a short chat
// turn.

#include <fmt/core.h>

#include <cmath>

#include "harness.hpp"

namespace strata::test {
namespace {

using namespace detail;
using enum weight_format;

constexpr int width = 2560, chunk_rows = 4096, calls = 4;
constexpr int window_rows[] = {chunk_rows, 160};
constexpr model_shape flagship{
    .streams = {width, 4, 320, 1e-6F}, .experts = {width, 640, 512, 10}, .widest_input = 6144};

/// For each of `window_rows`, calls `work(window)`.
template <class Work>
void for_each_window(stopwatch& bench, Work work) {
  for (const int rows : window_rows) work(bench.window_for(flagship, pass::prefill, rows));
}

const benchmark projections("prefill projections", [](stopwatch& bench) {
  random_source random(1);
  const float* input = bench.upload(random.floats(chunk_rows * 6144));
  float* out = bench.zeros(chunk_rows * 10240);
  const auto time = [&](weight_format format, int outputs, int columns) {
    const auto copies = bench.rotation(random.matrix(format, outputs, columns), calls);
    for_each_window(bench, [&](const window& rows) {
      bench.time(
          fmt::format("{} {} x {}, {} tokens", name_of(format), outputs, columns, rows.rows),
          {.operations = 2.0 * rows.rows * outputs * columns},
          [&](int call) {
            bench.backend.run(rows, project_op{input, nullptr, 1, {{copies[call % copies.size()], out}}});
          },
          calls);
    });
  };
  for (const weight_format format : {q2_0, q3_k, q4_k, q5_k, q6_k, iq3_s, iq4_xs, q8_0, bf16})
    time(format, 10240, width);
  time(q4_k, width, 6144);
  time(q4_k, 640, width);
  time(iq4_nl, width, 640);
  time(bf16, 512, width);
  time(bf16, 96, width);
  time(f32, 512, width);
});

const benchmark hyper_connections("prefill hyper-connection", [](stopwatch& bench) {
  random_source random(2);
  const stream_shape& shape = flagship.streams;
  hyper_connection_op op{.shape = shape,
                         .residual = bench.upload(random.floats(chunk_rows * shape.total())),
                         .update = {bench.upload(random.floats(chunk_rows * width)),
                                    bench.upload(random.floats(chunk_rows * shape.count))},
                         .gain = bench.upload(random.floats(shape.total())),
                         .out = bench.zeros(chunk_rows * width),
                         .out_weights = bench.zeros(chunk_rows * shape.count)};
  for (const weight_format format : {bf16, q8_0}) {
    op.down = bench.load(random.matrix(format, shape.rank, shape.total()));
    op.up = bench.load(random.matrix(format, shape.total(), shape.rank));
    op.inject = bench.load(random.matrix(bf16, shape.count, shape.total()));
    for_each_window(bench, [&](const window& rows) {
      bench.time(
          fmt::format("{}, {} tokens", name_of(format), rows.rows),
          {.bytes = 2 * sizeof(float) * rows.rows * (shape.total() + width),
           .operations = 4.0 * rows.rows * shape.total() * shape.rank},
          [&](int) { bench.backend.run(rows, op); }, calls);
    });
  }
});

/// Skewed routing: the i-th most popular expert gets a share of the selections proportional to 1 / (i + 12).
std::vector<expert_group> skewed_groups(const expert_shape& shape, const std::byte* weights, int selections) {
  const auto share_before = [&](int i) { return std::log1p(i / 12.0) / std::log1p(shape.count / 12.0); };
  std::vector<expert_group> groups;
  for (int i = 0, first = 0; i < shape.count; ++i) {
    const int end = static_cast<int>(selections * share_before(i + 1));
    if (end > first) groups.push_back({weights + i * shape.packed_bytes(), first, end - first});
    first = end;
  }
  std::ranges::sort(groups, std::greater{}, &expert_group::count);
  return groups;
}

const std::byte* random_experts(stopwatch& bench, random_source& random, const expert_shape& shape) {
  auto* all = bench.zeros<std::byte>(shape.packed_bytes() * shape.count);
  const auto inward = random.weights(shape.gate, 2 * shape.weights()),
             outward = random.weights(shape.down, shape.weights());
  bench.write(all, inward.data(), inward.size());
  bench.write(all + shape.down_offset(), outward.data(), outward.size());
  for (int i = 1; i < shape.count; ++i)
    bench.backend.copy(queue::compute, all + i * shape.packed_bytes(), all, shape.packed_bytes());
  return all;
}

const benchmark experts("prefill experts", [](stopwatch& bench) {
  random_source random(3);
  routed_layer layer{.shape = flagship.experts,
                     .input = bench.upload(random.floats(chunk_rows * width)),
                     .outputs = bench.zeros(chunk_rows * flagship.experts.top_k * width)};
  expert_shape& shape = layer.shape;
  for (const auto& formats : {std::pair{q2_0, q2_0},
                              {iq2_s, q2_0},
                              {iq3_xxs, q2_0},
                              {iq3_s, iq4_nl},
                              {mxfp4, mxfp4},
                              {q4_k, q8_0}}) {
    shape.gate = shape.up = formats.first;
    shape.down = formats.second;
    const std::byte* weights = random_experts(bench, random, shape);
    for_each_window(bench, [&](const window& rows) {
      const int selections = rows.rows * shape.top_k;
      std::vector<std::int32_t> order(selections);
      for (int i = 0; i < selections; ++i) order[i] = i * 997 % selections;
      const auto groups = skewed_groups(shape, weights, selections);
      const int count = static_cast<int>(groups.size());
      const grouped_experts_op op{layer, bench.upload(groups), bench.upload(order),
                                  count, selections,           groups[0].count};
      bench.time(
          fmt::format("{} and {}, {} tokens", name_of(shape.gate), name_of(shape.down), rows.rows),
          {.bytes = count * shape.packed_bytes(), .operations = 6.0 * selections * shape.weights()},
          [&](int) { bench.backend.run(rows, op); }, calls);
    });
  }
});

}  // namespace
}  // namespace strata::test
