// Engines with storage and routing policies that are defined outside the library.

#include <doctest/doctest.h>

#include <map>
#include <mutex>
#include <set>

#include "cpu/backend.hpp"
#include "engine/goldens.hpp"
#include "strata/engine.hpp"

namespace strata::test {
namespace {

struct skip_light_misses : routing::exact {
  float least_weight = 0;

  bool skips(int /*rank*/, float weight) const { return weight < least_weight; }
};

/// In MoE layer L, makes expert L + 1 every token's first choice.
struct favourite_by_layer : routing::exact {
  static float score(float logit, bool /*cached*/, expert_id expert) {
    return expert.index == expert.layer + 1 ? 1e9F : logit;
  }
};

/// Reports only every other expert as ready, and throws once `reads_left` reads have succeeded.
struct flaky_storage : storage::mmap {
  using mmap::mmap;

  static bool ready(expert_id id) { return id.index % 2 == 0; }
  detail::expert_lease take(expert_id id, detail::read_purpose why) const {
    if (reads_left-- == 0) throw error("the drive is gone");
    return mmap::take(id, why);
  }

  static inline int reads_left = -1;
};

using own_engine = engine<flaky_storage, skip_light_misses, backends::cpu>;

engine_options own_options() {
  engine_options options = test_options();
  options.device = device_kind::cpu;
  options.expert_cache = 12;
  return options;
}

}  // namespace

TEST_CASE("a routing policy of one's own is obeyed") {
  const golden& model = golden_named("qwen35moe");
  own_engine skipping(model.model, own_options(), {{}, 2});
  engine_counters counters;
  logits_of(skipping, model.tokens, logits_path::decode, &counters);
  CHECK(counters.decode.skipped > 0);
  CHECK(counters.decode.skipped + counters.decode.cache == counters.decode.total());
}

TEST_CASE("a routing policy sees the whole model's layer numbers and the experts' ids, also on a split") {
  const golden& model = golden_named("qwen35moe");
  for (const std::size_t stages : {1, 2}) {
    CAPTURE(stages);
    std::map<int, std::set<int>> first_choices;
    std::mutex recording;
    engine_options options = own_options();
    options.cards.resize(stages);
    if (stages == 2) options.layer_split = {2};
    options.on_routing = [&](int layer, std::span<const std::int32_t> selections, int /*per_row*/) {
      const std::lock_guard lock(recording);
      first_choices[layer].insert(selections[0]);
    };
    engine<storage::mmap, favourite_by_layer, backends::cpu> own(model.model, options);
    const detail::engine_plan& plan = own.detail_runner().plan();
    REQUIRE(plan.stages.size() == stages);
    logits_of(own, std::span(model.tokens).first(8), logits_path::decode);
    REQUIRE(first_choices.size() == plan.model.experts.size());
    for (const auto& [layer, experts] : first_choices) CHECK(experts == std::set{layer + 1});
  }
}

TEST_CASE("a read that fails in mid-pass fails one request, and changes no later answer") {
  const golden& model = golden_named("qwen35moe");
  const std::span tokens = std::span(model.tokens).first(24);
  any_engine built_in = open_engine(model.model, own_options());
  own_engine flaky(model.model, own_options());
  for (const logits_path path : {logits_path::prompt, logits_path::decode}) {
    const logit_rows expected = logits_of(built_in, tokens, path);
    for (const int reads : {0, 3, 7, 12}) {
      flaky_storage::reads_left = reads;
      CHECK_THROWS_WITH(logits_of(flaky, tokens, path), "the drive is gone");
      CHECK(first_difference(expected, logits_of(flaky, tokens, path)) == -1);
    }
  }
}

}  // namespace strata::test
