// The routing policies, on cases worked by hand.

#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "cpu/router.hpp"
#include "strata/routing/lossy.hpp"

namespace strata::detail {
namespace {

struct routed {
  std::vector<std::int32_t> selections;
  std::vector<float> weights;
};

/// Each token selects three of MoE layer 7's six experts, of which 0, 3 and 4 are cached.
template <routing_policy Routing>
routed route(const std::vector<float>& logits, const Routing& policy) {
  const std::byte slot{};
  const std::byte* residency[] = {&slot, nullptr, nullptr, &slot, &slot, nullptr};
  const int rows = static_cast<int>(logits.size() / 6);
  routed result{std::vector<std::int32_t>(logits.size() / 2), std::vector<float>(logits.size() / 2)};
  const routed_layer layer{.shape = {.count = 6, .top_k = 3},
                           .moe_layer = 7,
                           .logits = logits.data(),
                           .residency = residency,
                           .selections = result.selections.data(),
                           .weights = result.weights.data()};
  for (int row = 0; row < rows; ++row) cpu::route_row(layer, row, residency, policy);
  cpu::skip_misses(layer, rows, policy);
  return result;
}

using selections = std::vector<std::int32_t>;
const std::vector<float> falling = {3, 2, 1.8F, 1.6F, 1, 0};

// Each of these changes one step, for one expert of one layer.

struct favours : routing::exact {
  expert_id which;
  float score(float logit, bool /*cached*/, expert_id expert) const { return expert == which ? 9 : logit; }
};

struct replaces : routing::exact {
  expert_id which;
  float swap_margin(int /*rank*/, expert_id expert) const { return expert == which ? 9 : -1; }
};

struct silences : routing::exact {
  expert_id which;
  float adjust_weight(int /*rank*/, float weight, expert_id expert) const {
    return expert == which ? 0 : weight;
  }
  static bool skips(int /*rank*/, float weight) { return weight == 0; }
};

struct drops : routing::exact {
  expert_id which;
  bool skips(int /*rank*/, float /*weight*/, expert_id expert) const { return expert == which; }
};

/// Selects the lowest logits. It takes no ids, and does not derive from `routing::exact`.
struct contrary {
  static float score(float logit, bool /*cached*/) { return -logit; }
  static float swap_margin(int /*rank*/) { return -1; }
  static bool skips(int /*rank*/, float /*weight*/) { return false; }
};

/// The same, but it derives from a composed policy and keeps that one's overloads in view.
struct contrary_tunable : routing::tunable {
  using tunable::score;
  float score(float logit, bool /*cached*/) const { return scoring.bonus - logit; }
};

}  // namespace

TEST_CASE("exact routing ignores the cache, and ties go to the lower id") {
  const routed result = route({0, std::log(2.0F), -5, -5, 0, 0}, routing::exact{});
  CHECK(result.selections == selections{1, 0, 4});
  CHECK(result.weights[0] == doctest::Approx(0.5));
  CHECK(result.weights[2] == doctest::Approx(0.25));
  CHECK(route(falling, routing::tunable{}).selections == selections{0, 1, 2});
}

TEST_CASE("a prior reorders the selections, but the weights come from the plain logits") {
  const routed result = route(falling, routing::prior{});
  CHECK(result.selections == selections{0, 3, 1});
  CHECK(result.weights[1] / result.weights[2] == doctest::Approx(std::exp(1.6 - 2)));
}

TEST_CASE("resident routing swaps by rising rank, within its margin") {
  CHECK(route(falling, routing::resident{{}, 0.5F, 1}).selections == selections{0, 3, 2});
  CHECK(route(falling, routing::resident{{}, 0.3F, 1}).selections == selections{0, 1, 3});
  CHECK(route(falling, routing::resident{{}, 1, 1}).selections == selections{0, 3, 4});
  CHECK(route(falling, routing::resident{{}, 1, 2}).selections == selections{0, 1, 3});
}

TEST_CASE("tail skip drops a miss only if no token ranks it higher, and renormalises nothing") {
  const routed alone = route(falling, routing::tail_skip{{}, 2});
  CHECK(alone.selections == selections{0, 1, ~2});
  CHECK(alone.weights == route(falling, routing::exact{}).weights);

  std::vector<float> two_rows = falling;
  two_rows.insert(two_rows.end(), {0, 0, 3, 1, 0, 2});
  CHECK(route(two_rows, routing::tail_skip{{}, 2}).selections == selections{0, 1, 2, 2, 5, 3});
}

TEST_CASE("composed policies act in turn") {
  routing::tunable policy;
  policy.scoring = {};
  policy.skipping.first_rank = 2;
  CHECK(route(falling, policy).selections == selections{0, 3, ~1});
}

TEST_CASE("each step can see the layer and the expert") {
  CHECK(route(falling, favours{{}, {7, 5}}).selections == selections{5, 0, 1});
  CHECK(route(falling, favours{{}, {6, 5}}).selections == selections{0, 1, 2});
  CHECK(route(falling, replaces{{}, {7, 2}}).selections == selections{0, 1, 3});
  CHECK(route(falling, replaces{{}, {6, 2}}).selections == selections{0, 1, 2});
  CHECK(route(falling, drops{{}, {7, 1}}).selections == selections{0, ~1, 2});
  CHECK(route(falling, drops{{}, {6, 1}}).selections == selections{0, 1, 2});
}

TEST_CASE("an adjusted weight is what the skip step sees, and nothing is renormalised") {
  const routed result = route({0, std::log(2.0F), -5, -5, 0, 0}, silences{{}, {7, 1}});
  CHECK(result.selections == selections{~1, 0, 4});
  CHECK(result.weights[0] == 0);
  CHECK(result.weights[1] == doctest::Approx(0.25));
}

TEST_CASE("a composed policy passes the ids to the parts that take them") {
  const routing::composed<favours, replaces, drops> all{{{}, {7, 5}}, {{}, {7, 1}}, {{}, {7, 5}}};
  CHECK(route(falling, all).selections == selections{~5, 0, 3});
  const routing::composed<contrary, routing::exact, drops> mixed{{}, {}, {{}, {7, 5}}};
  CHECK(route(falling, mixed).selections == selections{~5, 4, 3});
  const routing::composed<silences, routing::exact, routing::exact> weighing{{{}, {7, 0}}, {}, {}};
  CHECK(route(falling, weighing).weights[0] == 0);
}

TEST_CASE("a policy that takes no ids is obeyed, whatever it derives from") {
  CHECK(route(falling, contrary{}).selections == selections{5, 4, 3});
  CHECK(route(falling, contrary_tunable{}).selections == selections{5, 4, 3});
}

}  // namespace strata::detail
