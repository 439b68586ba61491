// The engine on a back end that offers only what the concept requires.

#include <doctest/doctest.h>

#include "engine/goldens.hpp"
#include "engine/minimal_backend.hpp"
#include "strata/engine.hpp"

namespace strata::test {

TEST_CASE("a back end with only the concept's members gives transformers' logits") {
  const golden& model = golden_named("qwen4exp");
  engine_options options = test_options();
  options.expert_cache = 12;
  options.cards.resize(2);
  engine<storage::mmap, routing::exact, minimal_backend> own(model.model, options);
  for (const logits_path path : {logits_path::prompt, logits_path::decode}) {
    minimal_backend::operations_run = 0;
    const logit_rows actual = logits_of(own, model.tokens, path);
    REQUIRE(actual.size() == model.tokens.size());
    const divergence kl = divergence_of(model.logits, actual);
    CHECK(kl.median <= model.median_limit);
    CHECK(kl.mean <= model.mean_limit);
    CHECK(minimal_backend::operations_run > 0);
  }
}

}  // namespace strata::test
