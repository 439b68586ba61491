#pragma once

// Timing several clients at once.

#include "output.hpp"
#include "strata/any_engine.hpp"
#include "workloads.hpp"

namespace strata::app {

/// Sends all prompts at once. The rate is their total, from the last one's first token to the first one's
/// last.
json run_concurrently(any_engine& engine, const std::vector<bench_prompt>& prompts, int new_tokens);

std::string describe_concurrency(const json& summary);

}  // namespace strata::app
