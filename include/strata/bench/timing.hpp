#pragma once

// Runs a workload one request at a time, and summarises its prefill and decode speed.

#include "strata/bench/workloads.hpp"
#include "strata/runtime/plan/speed_model.hpp"

namespace strata::detail::bench {

/// `part / whole`, or 0 if `whole` is 0.
constexpr double ratio(auto part, auto whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

struct workload_result {
  std::vector<generation> runs;  ///< One for each timed prompt.
  std::optional<bool> correct;   ///< Whether every known reply matched. Unset if none was known.
};

/// Generates `new_tokens` tokens, greedily, for each of the workload's prompts.
workload_result run_workload(any_engine& engine, const workload& work, int new_tokens);

/// Each figure is the median over a workload's runs, except for `timed_out_steps`, which is their total.
struct workload_summary {
  double first_token_seconds = 0, prompt_per_second = 0;
  double prompt_pcie_seconds =
      0;  ///< The time that prefill's copies to the GPU need at the measured bandwidth.
  double decode_per_second = 0;
  /// The speed model's upper bound at the measured hit rate, without speculative decoding.
  double decode_ceiling_per_second = 0;
  /// The shares of decode's selected experts that were cached, prefetched, copied on demand, and run on the
  /// CPU.
  double cache_share = 0, prefetched_share = 0, pcie_share = 0, cpu_share = 0;
  double accepted_share = 0;  ///< Of the draft tokens.
  double tokens_per_window = 0;
  /// The time of one decode step, and the parts of it for drafting, for experts on the CPU and for the disk.
  double window_ms = 0, draft_ms = 0, cpu_experts_ms = 0, drive_ms = 0;
  double prompt_drive_bytes = 0, decode_drive_bytes_per_token = 0;
  std::uint64_t timed_out_steps = 0;
};

/// `runs` must not be empty.
workload_summary summarise(std::span<const generation> runs, const machine_survey& survey);

}  // namespace strata::detail::bench
