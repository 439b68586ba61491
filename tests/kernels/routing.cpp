#include <cmath>
#include <map>
#include <span>
#include <thread>

#include "gpu/moe_work_list.hpp"
#include "kernels/harness.hpp"
#include "selftest/routed_window.hpp"
#include "strata/routing/lossy.hpp"

namespace strata::test {
namespace {

using namespace detail;

constexpr double rounding = 2e-6;

constexpr expert_shape shape_of(int count, int selections, int width = 64) {
  return {width, 64, count, selections, weight_format::q8_0, weight_format::q8_0, weight_format::q8_0};
}

constexpr expert_shape shapes[] = {shape_of(4, 4),    shape_of(8, 2),   shape_of(60, 4),
                                   shape_of(512, 10), shape_of(513, 1), shape_of(max_experts, max_top_k)};

routing::tunable lossy_policy() {
  routing::tunable policy;
  policy.scoring.bonus = 0.05F;
  policy.swapping = {{}, 0.25F, 1};
  policy.skipping.first_rank = 2;
  return policy;
}

/// Rounds the logits to `steps` levels for each unit, which creates ties.
template <class Window>
void coarsen(Window& routed, float steps) {
  auto logits = routed.bench.download(routed.logits, routed.rows.rows * routed.layer.shape.count);
  for (float& logit : logits) logit = std::round(logit * steps) / 4;
  routed.bench.write(routed.logits, logits.data(), logits.size());
}

template <class Routing>
void check_routing(pass kind, int rows, const Routing& policy) {
  std::uint64_t seed = 0;
  for (const expert_shape& shape : shapes) {
    for (const float steps : {0.0F, 4.0F, 16.0F, 1.0F / 3}) {
      INFO(rows, " tokens select ", shape.top_k, " of ", shape.count, " in steps of ", steps);
      ++seed;
      const auto [expected, actual] = on_both([&](auto& bench) {
        routed_window routed(bench, kind, rows, shape, steps == 16 ? 5 : 50, seed);
        if (steps != 16) coarsen(routed, steps);
        bench.backend.route(routed.rows, routed.layer, policy);
        return std::pair{routed.selections(), routed.weights()};
      });
      CHECK(expected.first == actual.first);
      CHECK(first_difference(expected.second, actual.second) == no_difference);
    }
  }
}

TEST_CASE("routing gives the CPU's selections and weights") {
  for (const int rows : {1, 3, max_decode_rows}) {
    check_routing(pass::decode, rows, routing::exact{});
    check_routing(pass::decode, rows, routing::tunable{});
    check_routing(pass::decode, rows, lossy_policy());
  }
  check_routing(pass::prefill, 21, lossy_policy());
}

TEST_CASE("routing NaN logits still selects experts that exist, once each") {
  workbench bench(the_gpu());
  routed_window routed(bench, pass::decode, 1, shape_of(60, 4), 50, 1);
  routed.layer.logits = bench.poisoned(60);
  bench.backend.route(routed.rows, routed.layer, routing::exact{});
  CHECK(routed.selections() == std::vector{0, 1, 2, 3});
}

using selections_by_expert = std::map<int, std::vector<int>>;

/// Collects each expert's selections from the list, and checks that it has no more groups than are needed.
selections_by_expert groups_in(const gpu::group_list& list) {
  selections_by_expert groups;
  for (int i = 0; i < list.count; ++i) {
    const gpu::selection_group& group = list.groups[i];
    REQUIRE(group.count > 0);
    REQUIRE(group.count <= gpu::group_capacity);
    std::vector<int>& selections = groups[group.expert];
    selections.insert(selections.end(), group.selections, group.selections + group.count);
  }
  std::size_t fewest = 0;
  for (auto& [expert, selections] : groups) {
    std::sort(selections.begin(), selections.end());
    fewest += ceil_div<std::size_t>(selections.size(), gpu::group_capacity);
  }
  CHECK(static_cast<int>(fewest) == list.count);
  return groups;
}

TEST_CASE("the work list groups the selections of each cached expert, and then of each fetched one") {
  for (const expert_shape& shape : shapes) {
    workbench bench(the_gpu());
    routed_window routed(bench, pass::decode, max_decode_rows, shape, 50, 2);
    routed.provide_slots(3);
    bench.backend.route(routed.rows, routed.layer, lossy_policy());
    const auto selections = routed.selections();
    const auto check_list = [&](const std::vector<const std::byte*>& slot_of) {
      selections_by_expert expected;
      for (int selection = 0; selection < routed.selection_count; ++selection) {
        if (selections[selection] >= 0 && slot_of[selections[selection]])
          expected[selections[selection]].push_back(selection);
      }
      const auto work_list = bench.download(&gpu::work_list_of(routed.layer), 1);
      const gpu::group_list& list = work_list[0].present;
      CHECK(groups_in(list) == expected);
      for (int i = 0; i < list.count; ++i) CHECK(list.groups[i].weights == slot_of[list.groups[i].expert]);
    };
    check_list(routed.residency);

    routed.answer(routed.first_ticket);
    routed.fetch_and_combine();
    const expert_mailbox& mailbox = *routed.layer.mailbox;
    std::vector<const std::byte*> fetched(shape.count);
    for (const expert_fetch& each : std::span(mailbox.fetches, mailbox.fetch_count))
      fetched[each.expert] = each.slot;
    check_list(fetched);
  }
}

/// Waits for the queue after routing, checks what was posted, and answers before the next steps are added.
template <class Window>
void step_in_turns(Window& routed) {
  std::fill_n(routed.layer.host_inputs, routed.input.size(), 0.0F);
  routed.bench.backend.route(routed.rows, routed.layer, lossy_policy());
  const auto selections = routed.selections();
  CHECK(routed.layer.mailbox->posted == routed.first_ticket);
  CHECK(std::equal(selections.begin(), selections.end(), routed.layer.mailbox->selections));
  CHECK(std::equal(routed.input.begin(), routed.input.end(), routed.layer.host_inputs));
  routed.answer(routed.first_ticket);
  routed.fetch_and_combine();
}

TEST_CASE("without a graph, a window with misses fetches and sums as the CPU's does") {
  for (const int rows : {1, max_decode_rows}) {
    for (const int cached_percent : {0, 60, 100}) {
      for (const int slots : {0, 2, 32}) {
        const auto [expected, actual] = on_both([&](auto& bench) {
          routed_window routed(bench, pass::decode, rows, shape_of(32, 10, 1312), cached_percent, 3);
          routed.provide_slots(slots);
          step_in_turns(routed);
          return std::pair{routed.sums(), routed.slot_bytes()};
        });
        CHECK(relative_error(expected.first, actual.first) < rounding);
        CHECK(expected.second == actual.second);
      }
    }
  }
}

TEST_CASE("a layer that is wholly cached needs no mailbox and no shared expert") {
  const auto [expected, actual] = on_both([&](auto& bench) {
    routed_window routed(bench, pass::decode, 3, shape_of(16, 4), 100, 4);
    routed_layer& layer = routed.layer;
    layer.mailbox = nullptr;
    layer.ticket = nullptr;
    layer.alarm = nullptr;
    bench.backend.route(routed.rows, layer, routing::exact{});
    bench.backend.run(routed.rows, combine_op{layer, nullptr, nullptr, routed.sum.out});
    return routed.sums();
  });
  CHECK(relative_error(expected, actual) < rounding);
}

TEST_CASE("a combine that is fused with the residual add gives the same bits as a separate add") {
  constexpr int rows = 3;
  static constexpr stream_shape streams{96, 4, 16, 1e-6F};
  const auto residual_after = [&](bool at_once) {
    return [=](auto& bench) {
      routed_window routed(bench, pass::decode, rows, shape_of(16, 4, streams.width), 100, 9);
      random_source& random = routed.random;
      const hyper_connection_op connection{
          streams,
          bench.upload(random.floats(rows * streams.total())),
          {routed.sum.out, bench.upload(random.floats(rows * streams.count)), 0.5F},
          bench.upload(random.floats(streams.total())),
          bench.load(random.matrix(weight_format::bf16, streams.rank, streams.total())),
          bench.load(random.matrix(weight_format::bf16, streams.total(), streams.rank)),
          {},
          bench.poisoned(rows * streams.width)};
      const window all = bench.window_for({.streams = streams}, pass::decode, rows);
      bench.backend.route(all, routed.layer, routing::exact{});
      bench.backend.run(all, routed.sum);
      if (!at_once) bench.finish();
      bench.backend.run(all, connection);
      return bench.download(connection.residual, rows * streams.total());
    };
  };
  const auto [expected, actual] = on_both(residual_after(true));
  CHECK(relative_error(expected, actual) < rounding);
  CHECK(first_difference(on_gpu(residual_after(false)), actual) == no_difference);
}

TEST_CASE("in prefill, combine uses the outputs of the experts that the CPU ran") {
  for (const bool with_host : {false, true}) {
    const auto [expected, actual] = on_both([&](auto& bench) {
      routed_window routed(bench, pass::prefill, 13, shape_of(32, max_top_k, 544), 0, 5);
      std::vector<std::int32_t> host_rows(routed.selection_count);
      for (auto& row : host_rows)
        row = routed.random.below(3) == 0 ? routed.random.below(routed.selection_count) : -1;
      std::copy(routed.host_values.begin(), routed.host_values.end(), routed.host_outputs);
      if (with_host) routed.sum.layer.host_rows = bench.upload(host_rows);
      bench.backend.route(routed.rows, routed.layer, routing::exact{});
      bench.backend.run(routed.rows, routed.sum);
      return routed.sums();
    });
    CHECK(relative_error(expected, actual) < rounding);
  }
}

TEST_CASE("after an alarm nothing waits or is copied") {
  for (const bool planned : {false, true}) {
    workbench bench(the_gpu());
    routed_window routed(bench, pass::decode, 2, shape_of(32, 4), 0, 6);
    routed.provide_slots(2);
    bench.backend.route(routed.rows, routed.layer, routing::exact{});
    bench.finish();
    if (planned) routed.answer(routed.first_ticket);
    routed.layer.alarm->state = step_alarm::raised_by_host;
    routed.fetch_and_combine();
    CHECK(routed.slot_bytes() == std::vector<std::byte>(2 * routed.layer.shape.packed_bytes()));
    CHECK(routed.layer.alarm->state == step_alarm::raised_by_host);
  }
}

#ifndef STRATA_SEGMENTED_STEPS
TEST_CASE("a captured window waits for a polling host, step after step") {
  constexpr int rows = 4;
  const expert_shape shape = shape_of(64, 10, 2560);
  workbench host(the_cpu());
  workbench card(the_gpu());
  routed_window expected(host, pass::decode, rows, shape, 85, 7);
  routed_window actual(card, pass::decode, rows, shape, 85, 7);
  expected.provide_slots(2);
  actual.provide_slots(2);
  auto* next_ticket = card.pinned<std::uint32_t>(1);
  const auto step = card.backend.capture([&] {
    card.backend.copy(queue::compute, actual.ticket, next_ticket, sizeof *next_ticket);
    card.backend.route(actual.rows, actual.layer, lossy_policy());
    actual.fetch_and_combine();
  });

  for (*next_ticket = 1; *next_ticket <= (real_gpu ? 200U : 5U); ++*next_ticket) {
    const auto renew = [&](auto& routed) {
      const auto logits = routed.random.floats(rows * shape.count, 4);
      routed.bench.write(routed.logits, logits.data(), logits.size());
      routed.host_values = routed.random.floats(routed.host_values.size());
      std::rotate(routed.sources, routed.sources + 1, routed.sources + 2 * shape.packed_bytes());
    };
    renew(expected);
    renew(actual);
    step_in_turns(expected);

    std::jthread poller([&] {
      while (std::atomic_ref(actual.layer.mailbox->posted).load(std::memory_order_acquire) != *next_ticket) {
      }
      actual.answer(*next_ticket);
    });
    card.backend.replay(step);
    REQUIRE(relative_error(expected.sums(), actual.sums()) < rounding);
    REQUIRE(expected.slot_bytes() == actual.slot_bytes());
  }
  CHECK(actual.layer.alarm->state == step_alarm::quiet);
}

TEST_CASE("a captured window that no host answers raises the alarm at its deadline") {
  workbench bench(the_gpu());
  routed_window routed(bench, pass::decode, 2, shape_of(32, 4), 0, 8);
  bench.backend.replay(bench.backend.capture([&] {
    bench.backend.route(routed.rows, routed.layer, routing::exact{});
    routed.fetch_and_combine();
  }));
  bench.finish();
  CHECK(routed.layer.alarm->state == step_alarm::deadline_passed);
}
#endif

}  // namespace
}  // namespace strata::test
