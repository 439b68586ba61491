#include <doctest/doctest.h>

#include <cmath>

#include "strata/moe/offload/miss_planner.hpp"
#include "strata/moe/offload/staging.hpp"
#include "strata/moe/prefetch/layer_clock.hpp"
#include "strata/moe/prefetch/predictor.hpp"

namespace strata::detail {
namespace {

constexpr weight_format f32 = weight_format::f32;
const expert_catalogue catalogue(2, {.shape = {8, 8, 6, 1, f32, f32, f32}});
constexpr std::size_t expert_bytes = 768;

struct small_cache {
  std::vector<std::byte> arena = std::vector<std::byte>(4 * expert_bytes);
  std::vector<const std::byte*> table = std::vector<const std::byte*>(12);
  expert_cache cache{catalogue, 4, arena.data(), table.data()};

  void admit(int expert) {
    REQUIRE(cache.claim({0, expert}) != nullptr);
    cache.publish({0, expert});
  }
  void use(const std::vector<std::int32_t>& selections) { cache.usage(0).observe(selections, 1); }
};

}  // namespace

TEST_CASE("usage scores are the same whether tokens are observed together or one by one") {
  const std::vector<std::int32_t> selections = {0, 1, 2, ~1, 0, 2};
  expert_usage together(3);
  expert_usage alone(3);
  together.observe(selections, 2);
  for (std::size_t row = 0; row < 3; ++row) alone.observe(std::span(selections).subspan(2 * row, 2), 2);
  for (int expert = 0; expert < 3; ++expert)
    CHECK(together.scores()[expert] / alone.scores()[expert] == doctest::Approx(1));
  CHECK(together.scores()[2] > together.scores()[0]);
  CHECK(together.scores()[0] > together.scores()[1]);
}

TEST_CASE("a nearly selected expert gains score, but only selections count towards frequency") {
  expert_usage usage(4);
  const std::vector<std::int32_t> selections = {0, 3};
  // The first token's mean logit is 0, so expert 1 has half the affinity of the selected expert 0. The second
  // token's logits are NaN, and add no score.
  constexpr float none = std::numeric_limits<float>::quiet_NaN();
  usage.observe(selections, 1, std::vector<float>{4, 2, -1, -5, /**/ none, none, none, none});
  CHECK(usage.scores()[1] / usage.scores()[0] == doctest::Approx(0.25));
  CHECK(usage.scores()[2] == doctest::Approx(0));
  CHECK(usage.scores()[3] == doctest::Approx(0));
  CHECK(usage.frequency(0) == doctest::Approx(0.5).epsilon(0.001));
  CHECK(usage.frequency(1) == doctest::Approx(0));
}

TEST_CASE_FIXTURE(small_cache,
                  "the lowest score is evicted, unless that expert is in use or still being copied") {
  admit(0);
  admit(1);
  use({0, 1, 1});
  CHECK(cache.scores(0)[2] < cache.admission_score(0));
  use({2, 2});
  CHECK(cache.scores(0)[2] > cache.admission_score(0));

  const std::byte* higher_scored = cache.find({0, 1});
  const std::vector<std::int32_t> in_use = {0};
  CHECK(cache.claim({0, 2}, in_use) == higher_scored);
  CHECK(table[1] == nullptr);
  CHECK(table[2] == nullptr);
  CHECK(cache.claim({0, 3}, in_use) == nullptr);
  cache.publish({0, 2});
  CHECK(table[2] == higher_scored);
  admit(3);
  CHECK(table[0] == nullptr);
}

TEST_CASE_FIXTURE(small_cache, "a slot that is lent holds nothing until it is back") {
  admit(0);
  admit(1);
  const int in_first_slot = cache.find({0, 0}) == arena.data() ? 0 : 1;
  REQUIRE(cache.find({0, in_first_slot}) == arena.data());
  cache.confine(arena.data() + 1, arena.data() + arena.size());
  CHECK(cache.find({0, in_first_slot}) == nullptr);
  CHECK(cache.find({0, 1 - in_first_slot}) != nullptr);
  CHECK(cache.empty_slots(0) == 0);
  cache.confine(arena.data(), arena.data() + arena.size());
  CHECK(cache.empty_slots(0) == 1);
}

TEST_CASE_FIXTURE(small_cache,
                  "predictions are the uncached experts with high predicted logits, over all tokens") {
  admit(0);
  const std::vector<float> predicted_logits = {9, 8, 1, 0,      0, 0, /**/ 0, 8, 0,
                                               9, 1, 0, /**/ 0, 0, 8, 9,      1, 0};
  expert_predictor predictor;
  const std::span<const int> predictions =
      predictor.from_logits(cache, 0, catalogue[0].shape, predicted_logits);
  CHECK(std::vector(predictions.begin(), predictions.end()) == std::vector{3, 1, 2});
}

TEST_CASE_FIXTURE(
    small_cache, "an uncached expert is prefetched by score only if it clearly beats the lowest cached one") {
  admit(0);
  admit(1);
  use({2, 1, 0});
  expert_predictor predictor;
  CHECK(predictor.from_scores(cache, 0, catalogue[0].shape, 1).empty());
  use({3, 3, 3, 4, 4, 0});
  const auto best = predictor.from_scores(cache, 0, catalogue[0].shape, 1);
  CHECK(std::vector(best.begin(), best.end()) == std::vector{4});
}

TEST_CASE("dense work is timed for each layer and window size, and a stall is soon forgotten") {
  layer_clock clock(4);
  for (int step = 0; step < 400; ++step)
    for (int moe_layer = 0; moe_layer < 4; ++moe_layer) {
      const int rows = 1 + step % 2;
      clock.observe(moe_layer, rows, 1e-4 * rows + (moe_layer == 3 ? 6e-5 : 0));
    }
  CHECK(1e6 * clock.seconds_before(0, 1) == doctest::Approx(100).epsilon(0.03));
  CHECK(1e6 * clock.seconds_before(0, 2) == doctest::Approx(200).epsilon(0.03));
  CHECK(1e6 * clock.seconds_before(3, 1) == doctest::Approx(160).epsilon(0.03));
  clock.observe(0, 1, 5);
  CHECK(1e6 * clock.seconds_before(0, 1) < 115);
}

TEST_CASE("frequency is selections per token, and carries over to the next run") {
  expert_usage usage(3);
  for (int token = 0; token < 1000; ++token)
    usage.observe(std::vector<std::int32_t>{token % 4 == 0 ? 0 : 1}, 1);
  expert_usage resumed(3);
  resumed.resume(usage.profile());
  for (const expert_usage& each : {usage, resumed}) {
    CHECK(each.frequency(0) == doctest::Approx(0.25).epsilon(0.01));
    CHECK(each.frequency(1) == doctest::Approx(0.75).epsilon(0.01));
    CHECK(each.frequency(2) == doctest::Approx(0));
  }
}

TEST_CASE_FIXTURE(small_cache, "the core changes only on clear evidence, and is lent like any slot") {
  cache.set_core(arena.data() + 1, 1, 1);
  CHECK(cache.usable_slots(0) == 1);
  CHECK(cache.core_slots(1) == 0);
  CHECK(cache.core_admission(0) < 0);
  const std::byte* core = cache.claim_core({0, 5});
  CHECK(core == arena.data() + 2 * expert_bytes);
  cache.publish({0, 5});
  use({5, 1, 1, 1});
  for (const int expert : {0, 2, 1}) admit(expert);
  CHECK(cache.in_core({0, 5}));
  CHECK(cache.usage(0).frequency(1) < cache.core_admission(0));

  use(std::vector<std::int32_t>(100, 1));
  CHECK(cache.usage(0).frequency(1) > cache.core_admission(0));
  CHECK(cache.claim_core({0, 1}) == core);
  cache.publish({0, 1});
  CHECK(!cache.holds({0, 5}));
  CHECK(cache.empty_slots(0) == 1);

  cache.confine(arena.data(), core);
  CHECK(!cache.holds({0, 1}));
  CHECK(cache.core_admission(0) > 1);
  cache.confine(arena.data(), arena.data() + arena.size());
  CHECK(cache.core_admission(0) < 0);
}

TEST_CASE_FIXTURE(small_cache,
                  "an expert that arrives during a step is not in the device's table until the next") {
  admit(0);
  cache.begin_step();
  admit(1);
  CHECK(cache.is_visible({0, 0}));
  CHECK(!cache.is_visible({0, 1}));
  cache.begin_step();
  CHECK(cache.is_visible({0, 1}));
}

TEST_CASE("misses are split so that PCIe and CPU finish together") {
  const std::vector<miss> misses(9, {0, 1});
  miss_planner planner(catalogue, expert_bytes / 1e-3, std::nullopt);
  for (int run = 0; run < 500; ++run) planner.observe(0, misses, 9 * 2e-3);
  CHECK(planner.to_gpu(1, misses) == 6);
  for (int run = 0; run < 500; ++run) planner.observe(0, misses, 9 * 0.5e-3);
  CHECK(planner.to_gpu(1, misses) == 3);
  CHECK(planner.to_gpu(1, misses, {}, {.pcie_backlog = 1.6e-3}) == 2);
  CHECK(planner.to_gpu(1, misses, {}, {.after_copies = 1.6e-3}) == 2);
  CHECK(planner.to_gpu(1, misses, {}, {.cached_experts = 1}) == std::ssize(misses));

  miss_planner fixed(catalogue, 1, 0.25);
  int copied = 0;
  for (int layer = 0; layer < 8; ++layer) copied += fixed.to_gpu(0, std::span(misses).first(1));
  CHECK(copied == 2);
}

TEST_CASE("a miss is divided so that PCIe and the CPU finish together") {
  const std::vector<miss> misses(3, {0, 1});
  miss_planner planner(catalogue, expert_bytes / 1e-3, std::nullopt);
  for (int run = 0; run < 500; ++run) planner.observe(0, misses, 3 * 2e-3);
  const auto divide = [&](std::size_t count, const gpu_schedule& gpu = {}) {
    const auto [copied, host_share] = planner.divide(0, std::span(misses).first(count), {}, gpu);
    return std::pair(copied, static_cast<int>(std::lround(100 * host_share)));
  };
  // The CPU is half as fast as PCIe, so it takes a third of the work.
  CHECK(divide(1) == std::pair(0, 33));
  CHECK(divide(2) == std::pair(1, 67));
  CHECK(divide(3) == std::pair(2, 0));
  CHECK(divide(1, {.pcie_backlog = 0.5e-3}) == std::pair(0, 50));
  CHECK(divide(1, {.pcie_backlog = 3e-3}) == std::pair(0, 0));
  CHECK(divide(1, {.cached_experts = 1}) == std::pair(1, 0));
}

TEST_CASE("an unpinned expert is copied to the GPU only if packing it costs the CPU less than running it") {
  miss_planner planner(catalogue, expert_bytes / 1e-6, std::nullopt);
  for (int run = 0; run < 500; ++run) planner.observe(0, std::vector<miss>{{0, 1}}, 2e-3);
  std::vector<miss> misses{{0, 1, 3e-3}, {1, 1}, {2, 20, 3e-3}, {3, 2, 3e-3}};
  planner.sort_by_saving(0, misses);
  CHECK(planner.to_gpu(0, misses) == 2);
  CHECK(misses[0].expert == 2);
  CHECK(misses[1].expert == 1);
}

TEST_CASE("PCIe gets fewer misses while its copies are late, and more once they are early") {
  const std::vector<miss> misses(9, {0, 1});
  miss_planner planner(catalogue, expert_bytes / 1e-3, std::nullopt);
  for (int run = 0; run < 500; ++run) planner.observe(0, misses, 9 * 2e-3);
  for (const auto& [true_seconds, copied] : {std::pair{2.5e-3, 4}, {0.5e-3, 6}}) {
    for (int layer = 0; layer < 500; ++layer)
      planner.observe_pcie(planner.transfer_seconds(0) < true_seconds);
    CHECK(planner.to_gpu(0, misses) == copied);
  }
}

TEST_CASE("two layers share the staging area from its two ends") {
  std::vector<std::byte> room(5 * expert_bytes);
  expert_staging staging(catalogue, room);
  staging.place(0, std::vector<miss>{{1, 1}, {4, 1}});
  staging.place(1, std::vector<miss>{{2, 1}, {3, 1}});
  CHECK(staging.find(0, 4) == room.data() + expert_bytes);
  CHECK(staging.find(1, 2) == room.data() + 3 * expert_bytes);
  CHECK(staging.room_for(1) == 1);
  staging.begin_layer(1);
  CHECK(staging.room_for(1) == 3);
  CHECK(staging.find(1, 3) != nullptr);
}

}  // namespace strata::detail
