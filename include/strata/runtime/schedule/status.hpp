#pragma once

#include "strata/generation.hpp"
#include "strata/kv/prefix_cache.hpp"

namespace strata::detail {

struct running_job {
  std::uint64_t id = 0;
  bool decoding = false;  ///< Else it is reading its prompt.
  int prompt_tokens = 0, read_tokens = 0, new_tokens = 0;
  std::string key{};  ///< Of its owner.
};

/// Sums since the engine was loaded.
struct work_totals {
  engine_counters experts;
  std::uint64_t prompt_tokens = 0, reused_tokens = 0, new_tokens = 0;
  std::uint64_t windows = 0, drafted = 0, accepted = 0;
  std::uint64_t windows_early = 0, windows_discarded = 0;  ///< Started early on a split; of those, wasted.
  double prompt_seconds = 0, decode_seconds = 0;
  double draft_seconds = 0;  ///< Part of `decode_seconds`.
};

struct scheduler_status {
  int slots = 0;  ///< The most jobs that run at once.
  int queued = 0;
  std::vector<running_job> running;
  std::uint64_t sequence_bytes = 0, sequence_capacity = 0;  ///< Device memory for conversations.
  prefix_cache_status conversations;
  work_totals totals;
  /// Not empty once the device has failed for good, or a job has failed on a model's file that has changed.
  /// The engine must then be loaded again.
  std::string failure;
};

enum class expert_place : std::uint8_t { drive, ram, cache };

}  // namespace strata::detail
