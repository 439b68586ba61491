// What an engine promises to the policy in `engine_options::eviction`. That no policy changes an answer is
// tested in engine/placement.cpp.

#include <doctest/doctest.h>

#include <map>
#include <stdexcept>

#include "engine/goldens.hpp"

namespace strata::test {
namespace {

struct small_cache {
  small_cache() {
    options.device = device_kind::cpu;
    options.expert_cache = 16;
  }

  engine_counters run(logits_path path) const {
    any_engine engine = open_engine(model.model, options);
    engine_counters counters;
    logits_of(engine, tokens, path, &counters);
    return counters;
  }

  const golden& model = golden_named("qwen4exp");
  token_list tokens{model.tokens.begin(), model.tokens.begin() + 60};
  engine_options options = test_options();
};

}  // namespace

TEST_CASE_FIXTURE(small_cache,
                  "keeping the most selected experts hits more than keeping the least selected") {
  std::map<std::pair<int, int>, float> uses;
  options.on_routing = [&](int layer, std::span<const std::int32_t> experts, int /*top_k*/) {
    for (const std::int32_t expert : experts) ++uses[{layer, expert}];
  };
  run(logits_path::decode);
  options.on_routing = {};
  options.look_ahead = false;
  const auto hits = [&](bool keeps_most_used) {
    options.eviction = [&uses, keeps_most_used](const routed_tokens& routed, std::span<float> scores) {
      for (int expert = 0; expert < std::ssize(scores); ++expert) {
        const float score = 1 + uses[{routed.layer, expert}];
        scores[expert] = keeps_most_used ? score : 1 / score;
      }
    };
    return run(logits_path::decode).decode.cache;
  };
  for (const double share : {0.0, 1.0}) {
    INFO("PCIe share ", share);
    options.pcie_fraction = share;
    CHECK(hits(true) > hits(false) * 5 / 4);
  }
}

TEST_CASE_FIXTURE(small_cache,
                  "on a layer split, each copy of a policy sees one layer, by the model's number") {
  using selections_by_layer = std::map<int, std::vector<std::int32_t>>;
  selections_by_layer expected, seen;
  options.on_routing = [&](int layer, std::span<const std::int32_t> experts, int /*top_k*/) {
    expected[layer].insert(expected[layer].end(), experts.begin(), experts.end());
  };
  run(logits_path::decode);
  REQUIRE(expected.size() > 2);

  options.on_routing = {};
  options.layer_split = {2};
  bool is_prefill = false;
  options.eviction = [&, own_layer = -1](const routed_tokens& routed, std::span<float> scores) mutable {
    CHECK(routed.experts.empty() == (own_layer < 0));
    if (routed.experts.empty()) {
      own_layer = routed.layer;
      return;
    }
    CHECK(routed.layer == own_layer);
    CHECK(routed.is_prefill == is_prefill);
    CHECK(routed.logits.size() == (is_prefill ? 0 : routed.experts.size() / routed.top_k * scores.size()));
    seen[routed.layer].insert(seen[routed.layer].end(), routed.experts.begin(), routed.experts.end());
  };
  run(logits_path::decode);
  CHECK(seen == expected);

  // Prefill may round differently, and so select other experts.
  is_prefill = true;
  seen.clear();
  run(logits_path::prompt);
  CHECK(seen.size() == expected.size());
  for (const auto& [layer, experts] : expected) CHECK(seen[layer].size() == experts.size());
}

TEST_CASE_FIXTURE(small_cache, "a policy that throws fails its request, and changes no later answer") {
  any_engine built_in = open_engine(model.model, options);
  int calls_left = -1;
  bool fails_in_prefill = false;
  options.eviction = [&](const routed_tokens& routed, std::span<float> /*scores*/) {
    if (routed.is_prefill == fails_in_prefill && calls_left-- == 0)
      throw std::runtime_error("the policy failed");
  };
  any_engine engine = open_engine(model.model, options);
  token_id first = 1;
  for (const bool in_prefill : {true, false}) {
    for (const int calls : {0, 2}) {
      INFO("in prefill ", in_prefill, ", after ", calls, " calls");
      tokens.front() = first++;  // A new prompt, so that the prefix cache does not skip its prefill.
      const generation_request request{.prompt = tokens, .max_new_tokens = 8};
      fails_in_prefill = in_prefill;
      calls_left = calls;
      CHECK_THROWS_WITH(engine.generate(request), "the policy failed");
      CHECK(engine.generate(request).tokens == built_in.generate(request).tokens);
      CHECK(first_difference(logits_of(built_in, tokens, logits_path::decode),
                             logits_of(engine, tokens, logits_path::decode)) == -1);
    }
  }
}

TEST_CASE_FIXTURE(small_cache, "a policy that throws at its first call fails the load") {
  options.eviction = [](const routed_tokens& /*routed*/, std::span<float> /*scores*/) {
    throw std::runtime_error("the policy failed");
  };
  CHECK_THROWS_WITH(open_engine(model.model, options), "the policy failed");
}

}  // namespace strata::test
