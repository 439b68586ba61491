// Benchmarks of attention, the gated delta net and the n-gram convolution, in Qwen3.8-Flash-Next's shapes.

#include <fmt/core.h>

#include <cmath>

#include "harness.hpp"

namespace strata::test {
namespace {

using namespace detail;

constexpr int prefill_rows = 4096;

/// One buffer of random activations that serves as every input of a prefill, each from a different row.
class random_rows {
 public:
  static constexpr int width = 12288;

  explicit random_rows(stopwatch& bench)
      : rows_(bench.upload(random_source(1).floats(std::size_t{prefill_rows + 64} * width))) {}

  float* operator[](int input) const { return rows_ + input * width; }

 private:
  float* rows_;
};

/// A sequence with state for many layers. Calls cycle through the layers, so the state never comes from L2.
struct layered_sequence {
  model_shape shape;
  std::byte* state;
  std::byte* const* pages = nullptr;

  /// A window of `rows` tokens at `position`. A decode window has as many logged tokens left to apply.
  window at(stopwatch& bench, pass kind, int rows, int position, int context = 0) const {
    const int applied = kind == pass::decode ? position - rows : position;
    const std::size_t bytes =
        gpu::backend::workspace_bytes(shape, kind, rows, std::max(context, position + rows));
    window result = bench.window_of(kind, rows, 256, std::max(context, position + rows),
                                    {{state, pages, 0, rows, position, applied}});
    result.workspace = bench.zeros<std::byte>(result.workspace_size = bytes);
    return result;
  }
};

const benchmark delta("delta", [](stopwatch& bench) {
  constexpr int layers = 48;
  const delta_shape shape{16, 48, 128, 4, false, true, 1e-6F};
  const random_rows in(bench);
  const layered_sequence sequence{{.delta = shape}, bench.zeros<std::byte>(layers * shape.state_bytes())};
  const float* decay = bench.upload(random_source(2).floats(shape.value_heads, 0.5F, -1));
  float* out = bench.zeros(std::size_t{prefill_rows} * shape.value_heads * shape.head_size);
  const auto time = [&](std::string_view label, const window& rows, cost each, int calls) {
    const auto call = [&](int index) {
      bench.backend.run(rows, delta_op{shape, index % layers * shape.state_bytes(), in[0], in[1], in[2],
                                       in[3], in[4], decay, in[8], in[9], out});
    };
    bench.time(label, each, call, calls);
  };
  const std::size_t cells = shape.value_heads * shape.head_size * shape.head_size;
  for (const int rows : {1, 4, 8}) {
    time(fmt::format("decode, {} tokens", rows), sequence.at(bench, pass::decode, rows, 100),
         {.bytes = 2 * sizeof(float) * cells}, 2 * layers);
  }
  for (const int rows : {256, prefill_rows}) {
    time(fmt::format("prefill, {} tokens", rows), sequence.at(bench, pass::prefill, rows, 0),
         {.operations = 7.0 * rows * cells}, 4);
  }
});

const benchmark ngram("ngram", [](stopwatch& bench) {
  const stream_shape streams{.width = 2560, .count = 4, .epsilon = 1e-6F};
  const random_rows in(bench);
  const layered_sequence sequence{{.streams = streams},
                                  bench.zeros<std::byte>(ngram_shape::state_bytes(streams))};
  float* residual = bench.zeros(std::size_t{prefill_rows} * streams.total());
  const ngram_op op{streams, {4, 3}, 0, residual, in[0], in[1], in[2], in[3], in[4], in[5]};
  for (const int count : {1, 4, prefill_rows}) {
    const window rows = sequence.at(bench, count < prefill_rows ? pass::decode : pass::prefill, count, 100);
    bench.time(
        fmt::format("{} tokens", count), {.bytes = 3 * sizeof(float) * count * streams.total()},
        [&](int) { bench.backend.run(rows, op); }, 16);
  }
});

/// Twelve layers of attention over a KV cache filled with random keys and values.
class attention_stack {
 public:
  static constexpr int layers = 12;
  static constexpr int context = 131'072;

  attention_stack(stopwatch& bench, const random_rows& in, kv_format kv) : bench_(bench), in_(in) {
    const attention_shape shape{24, 2, 256, 64, false, true, 1, 1.0F / 16, 1e-6F, kv, {4, 128, 4, 512}};
    std::vector<std::byte*> pages(context / page_positions);
    auto* first = bench.zeros<std::byte>(pages.size() * layers * shape.page_bytes());
    for (std::size_t i = 0; i < pages.size(); ++i) pages[i] = first + i * layers * shape.page_bytes();
    sequence_ = {
        {.attention = shape}, bench.zeros<std::byte>(layers * shape.state_bytes()), bench.upload(pages)};
    std::vector<float> frequencies(32);
    for (int i = 0; i < 32; ++i) frequencies[i] = std::pow(1e7F, static_cast<float>(-i) / 32);
    frequencies_ = bench.upload(frequencies);
    out_ = bench.zeros(std::size_t{prefill_rows} * shape.heads * shape.head_size);

    for (int position = 0; position < context; position += prefill_rows) {
      const window rows = bench.window_of(pass::prefill, prefill_rows, 256, context,
                                          {{sequence_.state, sequence_.pages, 0, prefill_rows, position}});
      for (int layer = 0; layer < layers; ++layer) run(rows, layer, position / prefill_rows, nullptr);
    }
  }

  /// Times a window of `count` tokens that brings its sequence to a length of `end`.
  void time(pass kind, int count, int end, int recorded_context = 0) {
    const window rows = sequence_.at(bench_, kind, count, end - count, recorded_context);
    const char* format = sequence_.shape.attention.kv == kv_format::fp16 ? "fp16" : "int8";
    const std::string label =
        fmt::format("{} {}, {} tokens up to {} of {}", format, kind == pass::decode ? "decode" : "prefill",
                    count, end, rows.context);
    bench_.time(
        label, {}, [&](int call) { run(rows, call % layers, 40, out_); },
        kind == pass::decode ? 4 * layers : 2);
  }

 private:
  void run(const window& rows, int layer, int input, float* out) {
    const attention_shape& shape = sequence_.shape.attention;
    bench_.backend.run(rows, attention_op{shape, layer * shape.state_bytes(), layer * shape.page_bytes(),
                                          in_[0], in_[input], in_[input + 1], in_[1], in_[2], in_[3],
                                          in_[input] + 64 * input, in_[4], in_[5], frequencies_, out});
  }

  stopwatch& bench_;
  const random_rows& in_;
  layered_sequence sequence_{};
  const float* frequencies_;
  float* out_;
};

const benchmark attention("attention", [](stopwatch& bench) {
  const random_rows in(bench);
  for (const kv_format kv : {kv_format::fp16, kv_format::int8}) {
    attention_stack stack(bench, in, kv);
    for (const int rows : {1, 4}) {
      stack.time(pass::decode, rows, 200, 2048);
      for (const int end : {200, 2000, 4096, 16384, 32768}) stack.time(pass::decode, rows, end, 32768);
      stack.time(pass::decode, rows, attention_stack::context);
    }
    for (const int end : {4096, 8192, 16384, attention_stack::context})
      stack.time(pass::prefill, prefill_rows, end);
  }
});

}  // namespace
}  // namespace strata::test
