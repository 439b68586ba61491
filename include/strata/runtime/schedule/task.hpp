#pragma once

#include "strata/core/stopwatch.hpp"
#include "strata/runtime/prefill/prefill_pipeline.hpp"
#include "strata/runtime/schedule/job_output.hpp"
#include "strata/runtime/speculative/prompt_lookup.hpp"

namespace strata::detail {

/// A job together with the scheduler's state for it.
struct task {
  task(job work, const model_description& model) : output(std::move(work), model) {}

  const generation_request& request() const { return output.work().request; }
  const conversation_owner& owner() const { return output.work().owner; }
  bool keeps() const { return output.work().keeps && !deleted; }
  bool embeds() const { return output.work().embedding.has_value(); }
  /// Whether the job needs an output for every prompt token, so that it can reuse no prefix.
  bool reads_prompt() const { return output.work().scoring.has_value() || embeds(); }

  int prompt_length() const { return static_cast<int>(output.prompt().size()); }
  /// The tokens of the prompt, or of all of an embedding job's texts.
  int all_prompt_tokens() const { return static_cast<int>(request().prompt.size()); }
  int prefill_progress() const { return prefill->progress(*seq); }

  std::uint64_t id = 0;
  job_output output;
  prompt_lookup repetitions;
  generation result;  ///< The job's timings and counters so far.
  /// Times the current phase: prefill, decode, or the wait for a retry.
  stopwatch phase;

  /// The prompt tokens that would need prefill. Looked up once while the job is queued, to decide on
  /// preemption.
  std::optional<int> uncached_tokens;
  std::unique_ptr<sequence> seq;
  /// Set during prefill, and shared by the tasks of a batched one. It refers to `seq`.
  std::shared_ptr<prefill_pipeline> prefill;
  /// The positions to which the reply has been allowed to grow, once it has outgrown its first reservation.
  int granted_positions = 0;
  bool waits_for_pages = false;  ///< The reply cannot grow until other jobs give back KV memory.
  /// The sequence, while the task is back in the queue so that another's reply can have its memory.
  std::shared_ptr<const kv_snapshot> swapped;
  int preempted_tokens = 0;  ///< The tokens of shorter prompts that have preempted this prefill.
  bool deleted = false;      ///< The owner deleted this conversation, so it must not be stored.
  /// Whether the task is part of a running decode step.
  bool in_flight = false;
  /// A counter value from the task's latest decode step. The task with the lowest value is batched first.
  std::uint64_t last_step = 0;
};

}  // namespace strata::detail
