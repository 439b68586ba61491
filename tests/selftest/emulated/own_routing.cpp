// The GPU's router kernel, compiled here for a policy that uses the layer and the experts' ids in every step.

#include <doctest/doctest.h>

#include "cpu/backend.hpp"
#include "gpu/backend.hpp"
#include "gpu/router.cuh"
#include "selftest/differences.hpp"
#include "selftest/routed_window.hpp"

namespace strata::detail::selftest {
namespace {

/// In MoE layer L, expert L is every token's first choice and has the weight 2. The other selections are
/// swapped, reweighted and skipped by rules that depend on both numbers.
struct by_id {
  STRATA_HOST_DEVICE static float score(float logit, bool /*cached*/, expert_id expert) {
    return expert.index == expert.layer ? 100 : logit;
  }
  STRATA_HOST_DEVICE static float swap_margin(int rank, expert_id expert) {
    return rank > 0 && (expert.index + expert.layer) % 3 == 0 ? 100 : -1;
  }
  STRATA_HOST_DEVICE static float adjust_weight(int rank, float weight, expert_id expert) {
    return expert.index == expert.layer ? 2 : weight * static_cast<float>(rank);
  }
  STRATA_HOST_DEVICE static bool skips(int /*rank*/, float weight, expert_id expert) {
    return weight != 2 && (expert.index + expert.layer) % 3 == 1;
  }
};

struct routed_case {
  std::vector<std::int32_t> selections;
  std::vector<float> weights;
  std::vector<const std::byte*> residency;
};

template <class Backend>
routed_case route_on(const expert_shape& shape, int tokens, int moe_layer) {
  Backend device({.threads = 1});
  workbench bench(device);
  routed_window routed(bench, pass::decode, tokens, shape, 50, 1);
  routed.layer.moe_layer = moe_layer;
  device.route(routed.rows, routed.layer, by_id{});
  return {routed.selections(), routed.weights(), routed.residency};
}

TEST_CASE("the GPU's router shows a policy the layer and the experts' ids in every step") {
  constexpr int tokens = 5, top_k = 6;
  for (const int experts : {60, 600}) {
    for (const int moe_layer : {4, 41}) {
      INFO("layer ", moe_layer, " of ", experts, " experts");
      const expert_shape shape{.width = 64, .inner = 64, .count = experts, .top_k = top_k};
      const routed_case actual = route_on<gpu::backend>(shape, tokens, moe_layer);
      for (int selection = 0; selection < tokens * top_k; ++selection) {
        const int entry = actual.selections[selection], expert = entry < 0 ? ~entry : entry;
        if (selection % top_k == 0) {
          CHECK(entry == moe_layer);
          CHECK(actual.weights[selection] == 2);
        } else if (!actual.residency[expert]) {
          CHECK((expert + moe_layer) % 3 == (entry < 0 ? 1 : 2));
        }
      }
      const routed_case expected = route_on<cpu::backend>(shape, tokens, moe_layer);
      CHECK(expected.selections == actual.selections);
      CHECK(first_difference(expected.weights, actual.weights) == no_difference);
    }
  }
}

}  // namespace
}  // namespace strata::detail::selftest
