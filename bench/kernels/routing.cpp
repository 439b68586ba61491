// Benchmarks of routing, expert fetch and combine, and of embedding, norm and top-k, in the shapes of
// Qwen3.8-Flash-Next.

#include <fmt/core.h>

#include "harness.hpp"
#include "selftest/routed_window.hpp"
#include "strata/routing/lossy.hpp"

namespace strata::test {
namespace {

using namespace detail;

constexpr int width = 2560;
constexpr int vocabulary = 248320;
constexpr expert_shape experts{
    width, 640, 512, 10, weight_format::q2_0, weight_format::q2_0, weight_format::q2_0};

void time_decode_steps(stopwatch& bench, int rows, int cached_percent, int slots) {
  routed_window routed(bench, pass::decode, rows, experts, cached_percent, 1);
  routed.provide_slots(slots);
  const auto route = [&](int /*call*/) {
    bench.backend.route(routed.rows, routed.layer, routing::tunable{});
  };
  route(0);
  bench.finish();
  routed.answer(routed.first_ticket);
  const std::size_t fetches = routed.layer.mailbox->fetch_count;
  const std::string label =
      fmt::format("{} tokens, {} missed, {} fetched", rows, routed.missed_experts().size(), fetches);
  const cost copied{.bytes = fetches * experts.packed_bytes()};
  const int calls = fetches > 0 ? 8 : 96;

  // Fetch and combine need a fresh work list from routing, so each is timed with the steps before it.
  bench.time(label + ": route", {}, route);
  const auto route_and_fetch = [&](int call) {
    route(call);
    bench.backend.run(routed.rows, fetch_op{routed.layer});
  };
  bench.time(label + ": and fetch", copied, route_and_fetch, calls);
  const auto all_steps = [&](int call) {
    route(call);
    routed.fetch_and_combine();
  };
  bench.time(label + ": and combine", copied, all_steps, calls);
}

const benchmark routing_steps("routing", [](stopwatch& bench) {
  for (const int rows : {1, 4}) {
    routed_window routed(bench, pass::decode, rows, experts, 100, 1);
    routed.layer.mailbox = nullptr;
    bench.time(fmt::format("route: {} tokens, no mailbox", rows), {},
               [&](int /*call*/) { bench.backend.route(routed.rows, routed.layer, routing::tunable{}); });
    time_decode_steps(bench, rows, 100, 0);
    time_decode_steps(bench, rows, 70, 0);
    time_decode_steps(bench, rows, 70, rows * rows);
  }

  routed_window prefill(bench, pass::prefill, 1024, experts, 0, 1);
  bench.time("route: prefill of 1024 tokens", {},
             [&](int /*call*/) { bench.backend.route(prefill.rows, prefill.layer, routing::exact{}); });
  bench.time(
      "combine: prefill of 1024 tokens",
      {.bytes = sizeof(float) * prefill.input.size() * (experts.top_k + 2)},
      [&](int /*call*/) { bench.backend.run(prefill.rows, prefill.sum); }, 8);
});

const benchmark model_ends("ends", [](stopwatch& bench) {
  random_source random(1);
  float* logits = bench.upload(random.floats(max_decode_rows * vocabulary, 12));
  auto* best = bench.pinned<best_logits>(max_decode_rows);
  const std::byte* packed = bench.upload(random.weights(weight_format::q4_k, max_decode_rows * width));
  float* residual = bench.zeros(max_decode_rows * 4 * width);
  float* out = bench.zeros(max_decode_rows * width);
  const float* gain = bench.zeros(width);

  for (const int rows : {1, 4, max_decode_rows}) {
    const std::size_t workspace = gpu::top_k_workspace({.vocabulary = vocabulary}, pass::decode, rows, rows);
    const window some = bench.window_of(pass::decode, rows, workspace);
    const auto time = [&](std::string_view name, const auto& op) {
      bench.time(fmt::format("{}: {} tokens", name, rows), {},
                 [&](int /*call*/) { bench.backend.run(some, op); });
    };
    time("top-1", top_k_op{logits, vocabulary, 1, 1, best});
    time("top-64", top_k_op{logits, vocabulary, 1, max_candidates, best});
    time("embed", embed_op{packed, weight_format::q4_k, width, 4, 1, residual});
    time("norm", norm_op{{.width = width, .epsilon = 1}, residual, {}, gain, out});
  }

  constexpr std::size_t input_bytes = 200 << 10;
  auto* input = bench.pinned<std::byte>(input_bytes);
  for (const std::size_t bytes : {std::size_t{16}, input_bytes}) {
    bench.time(fmt::format("copy {} pinned bytes", bytes), {.bytes = bytes},
               [&](int /*call*/) { bench.backend.copy(queue::compute, residual, input, bytes); });
  }
  bench.time("launch overhead", {}, [&](int /*call*/) { bench.backend.clear(residual, 16); });
});

}  // namespace
}  // namespace strata::test
