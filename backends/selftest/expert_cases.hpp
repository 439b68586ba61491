#pragma once

// Each case runs some operations of a MoE layer on seeded inputs, and returns what they wrote.

#include <numeric>

#include "selftest/dense_cases.hpp"
#include "selftest/routed_window.hpp"
#include "strata/core/error.hpp"
#include "strata/core/stopwatch.hpp"

namespace strata::detail::selftest {

/// All of a layer's experts, packed one after another.
inline std::vector<std::byte> packed_experts(const expert_shape& shape, random_source& random) {
  std::vector<std::byte> packed(shape.count * shape.packed_bytes());
  for (std::size_t at = 0; at < packed.size(); at += shape.packed_bytes()) {
    std::ranges::copy(random.weights(shape.gate, shape.weights()), &packed[at]);
    std::ranges::copy(random.weights(shape.up, shape.weights()), &packed[at + shape.up_offset()]);
    std::ranges::copy(random.weights(shape.down, shape.weights()), &packed[at + shape.down_offset()]);
  }
  return packed;
}

/// The gate biases of all experts, and then their up biases. In these cases, experts have biases unless their
/// activation is SwiGLU. The values reach beyond the limit of `glu::clamped_swiglu`.
inline std::vector<float> bias_values(const expert_shape& shape) {
  return random_source(13).floats(std::size_t{2} * shape.count * shape.inner, 9);
}

/// NVFP4 experts take the first of the values as their scales instead.
inline expert_biases biases_at(const float* values, const expert_shape& shape) {
  if (shape.gate == weight_format::nvfp4) return {.gate_scales = values, .up_scales = values + shape.count};
  if (shape.activation.kind == glu::swiglu) return {};
  return {values, values + static_cast<std::ptrdiff_t>(shape.count) * shape.inner};
}

constexpr expert_shape few_experts(weight_format format) {
  return {256, geometry_of(format).weights == 256 ? 256 : 128, 2, 2, format, format, format};
}

inline constexpr expert_shape many_experts{
    64, 64, 512, 10, weight_format::q8_0, weight_format::q8_0, weight_format::q8_0};

template <class Bench, class Routing>
std::vector<float> route_case(Bench& bench, case_rows rows, const Routing& policy, bool sigmoid = false) {
  routed_window routed(bench, rows.kind, rows.count, many_experts, 50, 5);
  if (sigmoid) routed.layer.score_biases = bench.upload(routed.random.floats(many_experts.count, 0.4F, 3));
  bench.backend.route(routed.rows, routed.layer, policy);
  std::vector<float> values = routed.weights();
  append(values, routed.selections());
  return values;
}

/// A decode window, with every expert cached.
template <class Bench>
std::vector<float> cached_experts_case(Bench& bench, int rows, const expert_shape& shape) {
  routed_window routed(bench, pass::decode, rows, shape, 100, 6);
  const std::byte* slots = bench.upload(packed_experts(shape, routed.random));
  for (int i = 0; i < shape.count; ++i) routed.residency[i] = slots + i * shape.packed_bytes();
  routed.layer.residency = bench.upload(routed.residency);
  routed.layer.biases = biases_at(bench.upload(bias_values(shape)), shape);
  const window all = bench.window_for({.experts = shape}, pass::decode, rows);
  bench.backend.route(all, routed.layer, routing::exact{});
  bench.backend.run(all, experts_op{routed.layer});
  return bench.download(routed.layer.outputs, routed.selection_count * shape.width);
}

/// A prefill chunk with two experts. The second gets the last three selections, and the first all the others.
template <class Bench>
std::vector<float> grouped_experts_case(Bench& bench, int rows, const expert_shape& shape) {
  random_source random(7);
  const int selections = rows * shape.top_k, most = selections - 3;
  const std::byte* weights = bench.upload(packed_experts(shape, random));
  const std::vector<expert_group> groups{{weights, 0, most}, {weights + shape.packed_bytes(), most, 3}};
  std::vector<std::int32_t> order(selections);
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::int32_t> experts(selections, 1);
  std::fill_n(experts.begin(), most, 0);
  const routed_layer layer{.shape = shape,
                           .input = bench.upload(random.floats(rows * shape.width)),
                           .selections = bench.upload(experts),
                           .outputs = bench.poisoned(selections * shape.width),
                           .biases = biases_at(bench.upload(bias_values(shape)), shape)};
  bench.backend.run(
      bench.window_for({.experts = shape}, pass::prefill, rows),
      grouped_experts_op{layer, bench.upload(groups), bench.upload(order), 2, selections, most});
  return bench.download(layer.outputs, selections * shape.width);
}

/// One expert on the host's cores.
template <class Bench>
std::vector<float> host_experts_case(Bench& bench, int rows, expert_shape shape) {
  random_source random(8);
  shape.count = 1;
  const std::vector<std::byte> packed = packed_experts(shape, random);
  const std::vector<float> inputs = random.floats(rows * shape.width);
  std::vector<float> outputs(inputs.size());
  std::vector<host_row> listed(rows);
  for (int row = 0; row < rows; ++row) listed[row] = {row, rows - 1 - row};
  const std::vector<float> biases = bias_values(shape);
  const host_expert expert{
      packed.data(), &packed[shape.up_offset()],     &packed[shape.down_offset()], listed.data(),
      rows,          biases_at(biases.data(), shape)};
  bench.backend.run_on_host(host_experts_op{shape, &expert, 1, inputs.data(), rows, outputs.data()},
                            std::function<void()>{});
  return outputs;
}

template <class Bench>
std::vector<float> combine_prefill_case(Bench& bench, int rows) {
  routed_window routed(bench, pass::prefill, rows, many_experts, 0, 9);
  std::vector<std::int32_t> host_rows(routed.selection_count);
  for (int selection = 0; selection < routed.selection_count; ++selection)
    host_rows[selection] = selection % 3 == 0 ? selection / 3 : -1;
  std::ranges::copy(routed.host_values, routed.host_outputs);
  routed.sum.layer.host_rows = bench.upload(host_rows);
  bench.backend.route(routed.rows, routed.layer, routing::exact{});
  bench.backend.run(routed.rows, routed.sum);
  return routed.sums();
}

/// Combines cached experts that have down biases and scales, with a shared expert that has no gate.
template <class Bench>
std::vector<float> adjusted_combine_case(Bench& bench, case_rows rows) {
  routed_window routed(bench, rows.kind, rows.count, many_experts, 100, 14);
  routed.sum.down_biases = bench.upload(routed.random.floats(many_experts.count * many_experts.width));
  routed.sum.expert_scales = bench.upload(routed.random.floats(many_experts.count, 0.5F, 1));
  routed.sum.routed_scale = 2.5F;
  routed.sum.shared_gate = nullptr;
  bench.backend.route(routed.rows, routed.layer, routing::exact{});
  bench.backend.run(routed.rows, routed.sum);
  return routed.sums();
}

/// Runs route, the host's answer, fetch and combine. On a back end with graphs, the host answers while the
/// graph is running, as in a real decode step, so this also tests that pinned memory is coherent.
template <class Backend>
void step_through(routed_window<Backend>& routed) {
  Backend& device = routed.bench.backend;
  const auto route = [&] { device.route(routed.rows, routed.layer, routing::exact{}); };
  if constexpr (graph_backend<Backend>) {
    const auto step = device.capture([&] {
      route();
      routed.fetch_and_combine();
    });
    device.replay(step);
    // As in the engine, the host makes no driver call while it polls. Such a call would flush the graph, and
    // so hide a `replay` that failed to submit it.
    const std::atomic_ref posted(routed.layer.mailbox->posted);
    for (const stopwatch waited; posted.load(std::memory_order_acquire) != routed.first_ticket;)
      if (waited.seconds() > host_patience_seconds)
        throw error("the graph did not start, or the host never saw its post to the mailbox");
    routed.answer(routed.first_ticket);
    routed.bench.finish();
  } else {
    route();
    routed.bench.finish();
    routed.answer(routed.first_ticket);
    routed.fetch_and_combine();
  }
}

/// A decode window with cache misses. Returns the combined outputs if `sums`, and else the bytes that were
/// fetched into the slots.
template <class Bench>
std::vector<float> missed_experts_case(Bench& bench, int rows, bool sums) {
  routed_window routed(bench, pass::decode, rows, many_experts, 60, 10);
  routed.provide_slots(3);
  step_through(routed);
  if (sums) return routed.sums();
  std::vector<float> values;
  append(values, routed.slot_bytes());
  return values;
}

}  // namespace strata::detail::selftest
