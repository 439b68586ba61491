// Benchmarks of the GEMVs of a decode step, in the shapes of Qwen3.8-Flash-Next.

#include <string>

#include "harness.hpp"

namespace strata::test {
namespace {

using namespace detail;
using enum weight_format;

constexpr int width = 2560;
constexpr model_shape flash_next{{width, 4, 320, 1e-6F}, {}, {}, {}, {width, 640, 512, 10}, 6144, 0};

constexpr int calls = 96;

/// An operation that reads a different copy of its weights in each call, and the bytes that one call reads.
struct step {
  std::function<void(const window&, int)> run;
  std::size_t bytes = 0;
};

void time_steps(stopwatch& bench, std::string_view name, int rows, const std::vector<step>& steps) {
  const window all = bench.window_for(flash_next, pass::decode, rows);
  cost each;
  for (const step& one : steps) each.bytes += one.bytes;
  const auto work = [&](int call) {
    for (const step& one : steps) one.run(all, call);
  };
  const std::string label =
      std::string(name) + ", " + std::to_string(rows) + (rows == 1 ? " token" : " tokens");
  bench.time(label, each, work,
             steps.size() > 1                             ? 12
             : each.bytes > stopwatch::beyond_cache_bytes ? 4
                                                          : calls);
}

step projection(stopwatch& bench, int columns, std::initializer_list<std::pair<weight_format, int>> targets,
                bool gated = false, float* out = nullptr) {
  random_source random(1);
  std::vector<std::vector<matrix>> copies;
  project_op op{bench.upload(random.floats(max_decode_rows * columns)), nullptr, 0, {}};
  op.gate = gated ? op.input : nullptr;
  std::size_t bytes = 0;
  for (const auto& [format, rows] : targets) {
    // Timing does not depend on the weights' values, so repeat a few random rows to shorten the set-up.
    host_matrix weights = random.matrix(format, std::min(rows, 64), columns);
    const std::size_t period = weights.bytes.size();
    weights.rows = rows;
    weights.bytes.resize(rows * bytes_of(format, columns));
    for (std::size_t at = period; at < weights.bytes.size(); at += period)
      std::copy_n(weights.bytes.begin(), std::min(period, weights.bytes.size() - at),
                  weights.bytes.begin() + at);
    copies.push_back(bench.rotation(weights, calls));
    op.targets[op.count++].out = out ? out : bench.zeros(max_decode_rows * rows);
    bytes += weights.bytes.size();
  }
  const auto run = [&bench, copies, op](const window& rows, int call) mutable {
    for (int i = 0; i < op.count; ++i) op.targets[i].weights = copies[i][call % copies[i].size()];
    bench.backend.run(rows, op);
  };
  return {run, bytes};
}

step delta_in(stopwatch& bench) {
  return projection(bench, width, {{q3_k, 10240}, {iq4_xs, 6144}, {bf16, 48}, {bf16, 48}});
}
step delta_out(stopwatch& bench, float* pending = nullptr) {
  return projection(bench, 6144, {{q4_k, width}}, false, pending);
}
/// This layer's router and the next one's, with the shared expert's gate and up matrices and its own gate.
step router(stopwatch& bench) {
  return projection(bench, width, {{bf16, 512}, {bf16, 512}, {q4_k, 640}, {iq3_s, 640}, {bf16, 1}});
}
step shared_down(stopwatch& bench) { return projection(bench, 640, {{iq4_nl, width}}, true); }

step hyper_connection(stopwatch& bench, weight_format format, const float* pending = nullptr) {
  random_source random(2);
  const stream_shape shape = flash_next.streams;
  const auto downs = bench.rotation(random.matrix(format, shape.rank, shape.total()));
  const auto ups = bench.rotation(random.matrix(format, shape.total(), shape.rank));
  hyper_connection_op op{};
  op.shape = shape;
  op.residual = bench.upload(random.floats(max_decode_rows * shape.total()));
  op.update = {pending, bench.zeros(max_decode_rows * shape.count), 1};
  op.gain = bench.upload(random.floats(shape.total()));
  op.inject = bench.load(random.matrix(is_quantised(format) ? f32 : format, shape.count, shape.total()));
  op.out = bench.zeros(max_decode_rows * width);
  op.out_weights = bench.zeros(max_decode_rows * shape.count);
  const auto run = [&bench, downs, ups, op](const window& rows, int call) mutable {
    op.down = downs[call % downs.size()];
    op.up = ups[call % ups.size()];
    bench.backend.run(rows, op);
  };
  return {run, 2 * bytes_of(format, shape.rank * shape.total())};
}

/// A gated delta net step. A window of more than four tokens is divided among eight sequences.
step delta_net(stopwatch& bench, int rows) {
  constexpr int layers = 12;
  const delta_shape shape{16, 48, 128, 4, false, true, 1e-6F};
  const int sequences = rows > 4 ? 8 : 1, each = rows / sequences;
  std::vector<segment> segments(sequences);
  for (int s = 0; s < sequences; ++s)
    segments[s] = {
        bench.zeros<std::byte>(layers * shape.state_bytes()), nullptr, s * each, each, 100, 100 - each};
  const window shared = bench.window_of(pass::decode, rows, 0, 200, segments);
  const float* in = bench.upload(random_source(4).floats(max_decode_rows * shape.channels(), 0.5F, -1));
  float* out = bench.zeros(max_decode_rows * shape.channels());
  const auto run = [=, &bench](const window& /*rows*/, int call) {
    bench.backend.run(
        shared, delta_op{shape, call % layers * shape.state_bytes(), in, in, in, in, in, in, in, in, out});
  };
  return {run, 2 * sizeof(float) * sequences * shape.value_heads * shape.head_size * shape.head_size};
}

struct routed_steps {
  step route, experts, combine;
};

/// Token r selects the ten experts from 6r on, so four tokens select 28 distinct experts, as on real text.
routed_steps experts(stopwatch& bench, weight_format inward, weight_format down, int rows,
                     float* out = nullptr) {
  constexpr int layer_count = 12, row_step = 6;
  random_source random(3);
  expert_shape shape = flash_next.experts;
  shape.gate = shape.up = inward;
  shape.down = down;
  std::vector<std::byte> packed = random.weights(inward, 2 * shape.weights());
  const std::vector<std::byte> last = random.weights(down, shape.weights());
  packed.insert(packed.end(), last.begin(), last.end());
  const std::vector<std::byte*> slots = bench.rotation(packed);

  std::vector<float> logits(rows * shape.count);
  for (int row = 0; row < rows; ++row)
    std::fill_n(logits.begin() + row * (shape.count + row_step), shape.top_k, 1.0F);
  routed_layer layer{};
  layer.shape = shape;
  layer.input = bench.upload(random.floats(rows * width));
  layer.logits = bench.upload(logits);
  layer.selections = bench.zeros<std::int32_t>(max_decode_selections);
  layer.weights = bench.zeros(max_decode_selections);
  layer.outputs = bench.zeros(max_decode_selections * width);

  const window all = bench.window_for(flash_next, pass::decode, rows);
  const int count = shape.top_k + row_step * (rows - 1);
  std::vector<routed_layer> layers(layer_count, layer);
  for (int i = 0; i < layer_count; ++i) {
    std::vector<const std::byte*> residency(shape.count);
    for (int expert = 0; expert < shape.count; ++expert)
      residency[expert] = slots[(i * count + expert) % slots.size()];
    layers[i].residency = bench.upload(residency);
    layers[i].work_list = bench.zeros<std::byte>(gpu::backend::work_list_bytes(shape));
    bench.backend.route(all, layers[i], routing::exact{});
  }
  const auto route = [&bench, layers](const window& on, int call) {
    bench.backend.route(on, layers[call % layer_count], routing::exact{});
  };
  const auto run = [&bench, layers](const window& on, int call) {
    bench.backend.run(on, experts_op{layers[call % layer_count]});
  };
  const auto combine = [&bench, layers, out](const window& on, int call) {
    bench.backend.run(on, combine_op{layers[call % layer_count], nullptr, nullptr, out});
  };
  return {{route}, {run, count * packed.size()}, {combine}};
}

void time_widths(stopwatch& bench, std::string_view name, const step& one) {
  for (const int rows : {1, 2, 4, 16}) time_steps(bench, name, rows, {one});
}

const benchmark projections("decode project", [](stopwatch& bench) {
  time_widths(bench, "delta net in", delta_in(bench));
  time_widths(bench, "delta net out", delta_out(bench));
  time_widths(bench, "attention in",
              projection(bench, width, {{q4_k, 12288}, {iq3_s, 512}, {q3_k, 512}, {bf16, 512}, {bf16, 128}}));
  time_widths(bench, "router", router(bench));
  time_widths(bench, "shared down", shared_down(bench));
  time_widths(bench, "n-grams", projection(bench, width, {{bf16, 10240}, {bf16, width}}));
  time_widths(bench, "head", projection(bench, width, {{q5_k, 248320}}));
});

const benchmark formats("decode formats", [](stopwatch& bench) {
  for (const weight_format format : all_formats)
    time_widths(bench, name_of(format), projection(bench, width, {{format, 16384}}));
});

const benchmark hyper_connections("decode hyper-connection", [](stopwatch& bench) {
  for (const weight_format format : {bf16, q8_0})
    time_widths(bench, name_of(format), hyper_connection(bench, format));
});

const benchmark routed("decode experts", [](stopwatch& bench) {
  const std::pair<weight_format, weight_format> kinds[] = {{q2_0, q2_0},      {iq2_s, q2_0},   {iq1_m, q2_0},
                                                           {iq3_xxs, iq4_nl}, {iq3_s, iq4_nl}, {q4_0, q4_0},
                                                           {q4_k, q5_1},      {mxfp4, mxfp4},  {q8_0, q8_0}};
  for (const auto& [inward, down] : kinds) {
    const std::string name = std::string(name_of(inward)) + " and " + std::string(name_of(down));
    for (const int rows : {1, 4}) time_steps(bench, name, rows, {experts(bench, inward, down, rows).experts});
  }
});

/// Times a whole layer. Adjacent operations overlap and share launches, so it is not the sum of their times.
const benchmark layer("decode layer", [](stopwatch& bench) {
  float* pending = bench.zeros(max_decode_rows * width);
  const step mixer_norm = hyper_connection(bench, bf16, pending),
             before_moe = hyper_connection(bench, bf16, pending);
  const step in = delta_in(bench), out = delta_out(bench, pending);
  const step logits = router(bench), shared = shared_down(bench);
  for (const int rows : {1, 2, 3, 4, 8, 16, max_decode_rows}) {
    const routed_steps routed_part = experts(bench, q2_0, q2_0, rows, pending);
    time_steps(bench, "with a delta net", rows,
               {mixer_norm, in, delta_net(bench, rows), out, before_moe, logits, routed_part.route, shared,
                routed_part.experts, routed_part.combine});
  }
});

}  // namespace
}  // namespace strata::test
