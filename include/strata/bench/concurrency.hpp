#pragma once

// Measures the throughput of batched decode, with several clients at once.

#include "strata/bench/workloads.hpp"

namespace strata::detail::bench {

struct concurrency_summary {
  double first_token_seconds = 0;  ///< Until every client has its first token.
  /// The total over all clients, counted only while all of them are decoding.
  double decode_per_second = 0;
  double tokens_per_window = 0;  ///< For each client, in one decode step.
  std::optional<bool> correct;   ///< Whether every known reply matched. Unset if none was known.
};

/// Submits all prompts at once. Throws `usage_error` if there was no time when all of them were decoding.
concurrency_summary run_concurrently(any_engine& engine, std::span<const bench_prompt> prompts,
                                     int new_tokens);

}  // namespace strata::detail::bench
