#include <doctest/doctest.h>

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
  expert_cache books{catalogue, 4, arena.data(), table.data()};

  void admit(int expert) {
    REQUIRE(books.claim({0, expert}) != nullptr);
    books.publish({0, expert});
  }
  void use(const std::vector<std::int32_t>& selections) { books.usage(0).observe(selections, 1); }
};

}  // namespace

TEST_CASE("heat is the same whether rows come together or alone") {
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

TEST_CASE("an expert that is nearly picked warms up, but only picks count towards frequency") {
  expert_usage usage(4);
  const std::vector<std::int32_t> selections = {0, 3};
  // The first row's mean is 0, so the second expert is half way to the pick. The second row tells nothing.
  constexpr float none = std::numeric_limits<float>::quiet_NaN();
  usage.observe(selections, 1, std::vector<float>{4, 2, -1, -5, /**/ none, none, none, none});
  CHECK(usage.scores()[1] / usage.scores()[0] == doctest::Approx(0.25));
  CHECK(usage.scores()[2] == doctest::Approx(0));
  CHECK(usage.scores()[3] == doctest::Approx(0));
  CHECK(usage.frequency(0) == doctest::Approx(0.5).epsilon(0.001));
  CHECK(usage.frequency(1) == doctest::Approx(0));
}

TEST_CASE_FIXTURE(small_cache, "the coldest expert goes, unless it is in use or still arriving") {
  admit(0);
  admit(1);
  use({0, 1, 1});
  CHECK(books.scores(0)[2] < books.admission_score(0));
  use({2, 2});
  CHECK(books.scores(0)[2] > books.admission_score(0));

  const std::byte* hotter = books.find({0, 1});
  const std::vector<std::int32_t> in_use = {0};
  CHECK(books.claim({0, 2}, in_use) == hotter);
  CHECK(table[1] == nullptr);
  CHECK(table[2] == nullptr);
  CHECK(books.claim({0, 3}, in_use) == nullptr);
  books.publish({0, 2});
  CHECK(table[2] == hotter);
  admit(3);
  CHECK(table[0] == nullptr);
}

TEST_CASE_FIXTURE(small_cache, "a slot that is lent holds nothing until it is back") {
  admit(0);
  admit(1);
  const int in_first_slot = books.find({0, 0}) == arena.data() ? 0 : 1;
  REQUIRE(books.find({0, in_first_slot}) == arena.data());
  books.confine(arena.data() + 1, arena.data() + arena.size());
  CHECK(books.find({0, in_first_slot}) == nullptr);
  CHECK(books.find({0, 1 - in_first_slot}) != nullptr);
  CHECK(books.empty_slots(0) == 0);
  books.confine(arena.data(), arena.data() + arena.size());
  CHECK(books.empty_slots(0) == 1);
}

TEST_CASE_FIXTURE(small_cache,
                  "guesses are the absent experts that a forecast ranks high, over all its rows") {
  admit(0);
  const std::vector<float> prediction = {9, 8, 1, 0, 0, 0, /**/ 0, 8, 0, 9, 1, 0, /**/ 0, 0, 8, 9, 1, 0};
  expert_predictor predictor;
  const std::span<const int> predictions = predictor.from_logits(books, 0, catalogue[0].shape, prediction);
  CHECK(std::vector(predictions.begin(), predictions.end()) == std::vector{3, 1, 2});
}

TEST_CASE_FIXTURE(small_cache,
                  "an absent expert is traded in only if it is clearly hotter than the coldest") {
  admit(0);
  admit(1);
  use({2, 1, 0});
  expert_predictor predictor;
  CHECK(predictor.from_scores(books, 0, catalogue[0].shape, 1).empty());
  use({3, 3, 3, 4, 4, 0});
  const auto hottest = predictor.from_scores(books, 0, catalogue[0].shape, 1);
  CHECK(std::vector(hottest.begin(), hottest.end()) == std::vector{4});
}

TEST_CASE("dense work is timed for each layer and width, and a stall is soon forgotten") {
  layer_clock clock(4);
  for (int step = 0; step < 400; ++step)
    for (int moe_layer = 0; moe_layer < 4; ++moe_layer) {
      const int rows = 1 + step % 2;
      clock.observe(moe_layer, rows, 1e-4 * rows + (moe_layer == 3 ? 6e-5 : 0));
    }
  CHECK(1e6 * clock.before(0, 1) == doctest::Approx(100).epsilon(0.03));
  CHECK(1e6 * clock.before(0, 2) == doctest::Approx(200).epsilon(0.03));
  CHECK(1e6 * clock.before(3, 1) == doctest::Approx(160).epsilon(0.03));
  clock.observe(0, 1, 5);
  CHECK(1e6 * clock.before(0, 1) < 115);
}

TEST_CASE("frequency is picks for each token, and carries over to the next run") {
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
  books.set_core(arena.data() + 1, 1, 1);
  CHECK(books.usable_slots(0) == 1);
  CHECK(books.core_slots(1) == 0);
  CHECK(books.core_admission(0) < 0);
  const std::byte* core = books.claim_core({0, 5});
  CHECK(core == arena.data() + 2 * expert_bytes);
  books.publish({0, 5});
  use({5, 1, 1, 1});
  for (const int expert : {0, 2, 1}) admit(expert);
  CHECK(books.in_core({0, 5}));
  CHECK(books.usage(0).frequency(1) < books.core_admission(0));

  use(std::vector<std::int32_t>(100, 1));
  CHECK(books.usage(0).frequency(1) > books.core_admission(0));
  CHECK(books.claim_core({0, 1}) == core);
  books.publish({0, 1});
  CHECK(!books.holds({0, 5}));
  CHECK(books.empty_slots(0) == 1);

  books.confine(arena.data(), core);
  CHECK(!books.holds({0, 1}));
  CHECK(books.core_admission(0) > 1);
  books.confine(arena.data(), arena.data() + arena.size());
  CHECK(books.core_admission(0) < 0);
}

TEST_CASE_FIXTURE(small_cache, "what lands during a step is not yet in the device's table") {
  admit(0);
  books.begin_step();
  admit(1);
  CHECK(books.is_visible({0, 0}));
  CHECK(!books.is_visible({0, 1}));
  books.begin_step();
  CHECK(books.is_visible({0, 1}));
}

TEST_CASE("misses are shared so that link and CPU finish together") {
  const std::vector<miss> misses(9, {0, 1});
  miss_planner planner(catalogue, expert_bytes / 1e-3, std::nullopt);
  for (int run = 0; run < 500; ++run) planner.observe(0, misses, 9 * 2e-3);
  CHECK(planner.to_gpu(1, misses) == 6);
  for (int run = 0; run < 500; ++run) planner.observe(0, misses, 9 * 0.5e-3);
  CHECK(planner.to_gpu(1, misses) == 3);
  CHECK(planner.to_gpu(1, misses, {}, 1.6e-3) == 2);

  miss_planner fixed(catalogue, 1, 0.25);
  int crossed = 0;
  for (int layer = 0; layer < 8; ++layer) crossed += fixed.to_gpu(0, std::span(misses).first(1));
  CHECK(crossed == 2);
}

TEST_CASE("an unpinned expert crosses only if packing it costs the CPU less than running it") {
  miss_planner planner(catalogue, expert_bytes / 1e-6, std::nullopt);
  for (int run = 0; run < 500; ++run) planner.observe(0, std::vector<miss>{{0, 1}}, 2e-3);
  std::vector<miss> misses{{0, 1, 3e-3}, {1, 1}, {2, 20, 3e-3}, {3, 2, 3e-3}};
  planner.sort_by_saving(0, misses);
  CHECK(planner.to_gpu(0, misses) == 2);
  CHECK(misses[0].expert == 2);
  CHECK(misses[1].expert == 1);
}

TEST_CASE("a link that keeps being late gets fewer misses, and gets them back") {
  const std::vector<miss> misses(9, {0, 1});
  miss_planner planner(catalogue, expert_bytes / 1e-3, std::nullopt);
  for (int run = 0; run < 500; ++run) planner.observe(0, misses, 9 * 2e-3);
  for (const auto& [true_seconds, crossed] : {std::pair{2.5e-3, 4}, {0.5e-3, 6}}) {
    for (int layer = 0; layer < 500; ++layer)
      planner.observe_pcie(planner.transfer_seconds(0) < true_seconds);
    CHECK(planner.to_gpu(0, misses) == crossed);
  }
}

TEST_CASE("two layers share the staging room from its two ends") {
  std::vector<std::byte> room(5 * expert_bytes);
  expert_staging staging(catalogue, room);
  staging.place(0, std::vector<miss>{{1, 1}, {4, 1}});
  staging.place(1, std::vector<miss>{{2, 1}, {3, 1}});
  CHECK(staging.find(0, 4) == room.data() + expert_bytes);
  CHECK(staging.find(1, 2) == room.data() + 3 * expert_bytes);
  CHECK(staging.room_for(1) == 1);
  staging.turn_to(1);
  CHECK(staging.room_for(1) == 3);
  CHECK(staging.find(1, 3) != nullptr);
}

}  // namespace strata::detail
