// An engine of policies that the library has never heard of.

#include <doctest/doctest.h>

#include "cpu/backend.hpp"
#include "engine/goldens.hpp"
#include "strata/engine.hpp"

namespace strata::test {
namespace {

struct skip_light_misses : routing::exact {
  float least_weight = 0;

  bool skips(int /*rank*/, float weight) const { return weight < least_weight; }
};

/// Has only every other expert at hand, and fails when told to.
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
