#pragma once

#include <memory>

#include "strata/generate/drafter.hpp"
#include "strata/generation.hpp"

namespace strata::detail {

/// Throws `usage_error` unless there are some `tokens`, all in the vocabulary, and with `more` after them
/// they fit the context.
void check_prompt(const model_description& model, std::span<const token_id> tokens, int more);

/// The loop of drafting, verifying and sampling, over any runner.
class generator {
 public:
  explicit generator(std::unique_ptr<model_runner> runner) : runner_(std::move(runner)), drafter_(*runner_) {}

  model_runner& runner() { return *runner_; }

  generation generate(const generation_request& request, const token_callback& on_token);

 private:
  /// Reads what the runner lacks of a prompt, and gives how many tokens it had.
  int read_prompt(std::span<const token_id> prompt);

  std::unique_ptr<model_runner> runner_;
  drafter drafter_;
};

}  // namespace strata::detail
