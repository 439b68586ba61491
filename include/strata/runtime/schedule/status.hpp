#pragma once

// What the scheduler reports about its jobs, memory and work, for monitoring.

#include "strata/generation.hpp"
#include "strata/kv/prefix_cache.hpp"

namespace strata::detail {

struct running_job {
  std::uint64_t id = 0;
  bool decoding = false;  ///< False while the job is prefilling.
  int prompt_tokens = 0, read_tokens = 0, new_tokens = 0;
  std::string key{};  ///< The key of the job's owner.
};

/// Sums since the engine was loaded.
struct work_totals {
  engine_counters experts;
  std::uint64_t prompt_tokens = 0, reused_tokens = 0, new_tokens = 0;
  std::uint64_t windows = 0, drafted = 0, accepted = 0;
  /// Windows started early on a layer split, and how many of those were discarded.
  std::uint64_t windows_early = 0, windows_discarded = 0;
  double prompt_seconds = 0, decode_seconds = 0;
  double draft_seconds = 0;  ///< Part of `decode_seconds`.
};

struct scheduler_status {
  int slots = 0;  ///< The most jobs that run at once.
  int queued = 0;
  std::vector<running_job> running;
  /// Device memory for KV pages and recurrent state: in use, and the most that is allowed.
  std::uint64_t sequence_bytes = 0, sequence_capacity = 0;
  prefix_cache_status conversations;
  work_totals totals;
  /// An error message once the device has failed permanently, or a job has failed and a model file has
  /// changed. The engine must then be reloaded. Otherwise empty.
  std::string failure;
};

enum class expert_place : std::uint8_t { drive, ram, cache };

}  // namespace strata::detail
