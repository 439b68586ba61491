#pragma once

#include "engine/jobs.hpp"

namespace strata::test {

/// Base of the fixtures that decode a few tokens of a tiny model and compare the logits bit for bit. The
/// derived fixture sets `expected`.
struct decode_fixture {
  explicit decode_fixture(int token_count) : tokens(tokens_from(model, 0, token_count)) {}

  /// Decodes `tokens`, and stores what the engine counted in `counters`.
  bool is_exact(any_engine& engine) {
    return first_difference(expected, logits_of(engine, tokens, logits_path::decode, &counters)) == -1;
  }

  const golden& model = golden_named("qwen4exp");
  token_list tokens;
  engine_options options = test_options();
  logit_rows expected;
  engine_counters counters;
};

}  // namespace strata::test
