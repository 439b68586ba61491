#pragma once

#include "strata/core/stopwatch.hpp"
#include "strata/runtime/prefill/prefill_pipeline.hpp"
#include "strata/runtime/schedule/job_output.hpp"
#include "strata/runtime/speculative/prompt_lookup.hpp"

namespace strata::detail {

/// A job, and what the scheduler knows of it.
struct task {
  task(job work, const model_description& model) : output(std::move(work), model) {}

  const generation_request& request() const { return output.work().request; }
  const conversation_owner& owner() const { return output.work().owner; }
  bool keeps() const { return output.work().keeps && !deleted; }

  std::uint64_t id = 0;
  job_output output;
  prompt_lookup repetitions;
  generation result;  ///< Its timings and counters so far.
  stopwatch phase;

  std::optional<int> uncached_tokens;  ///< While it is queued, once that has been looked up.
  std::unique_ptr<sequence> seq;
  std::unique_ptr<prefill_pipeline> prefill;  ///< Goes before its sequence.
  int preempted_tokens = 0;                   ///< Tokens of shorter prompts.
  bool deleted = false;  ///< Its owner has deleted its conversation, so nothing of it may stay.
  bool in_flight = false;
  std::uint64_t last_step = 0;
};

}  // namespace strata::detail
