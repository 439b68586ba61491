#pragma once

// Scores an eviction policy on a routing trace. It runs the engine's own expert cache, with no weights. It
// does not prefetch, and a trace has no router logits, so its hit rates differ from the engine's.

#include "strata/moe/eviction.hpp"
#include "strata/moe/trace.hpp"

namespace strata {

/// Which of a step's misses enter the cache.
enum class admission {
  every_miss,  ///< All, as when the engine fetches every miss over PCIe.
  /// Those that score over 20% more than the lowest cached expert. This is the engine's rule for replacing a
  /// cached expert while PCIe is idle, so it models an engine whose CPU runs every miss.
  clearly_better,
  better,  ///< Those that score more than the lowest cached expert.
};

struct replay_options {
  int slots = 0;  ///< The experts that the cache holds, over all layers, which share it equally.
  any_eviction_policy eviction{};  ///< Empty: the built-in policy.
  admission admits = admission::every_miss;
  /// Start full, with the experts that the policy scores best before it has seen any token.
  bool preload = false;
};

/// Counts of experts. A step counts each expert once, however many of its tokens selected it.
struct replay_result {
  /// The experts that the steps needed: hits plus misses.
  std::uint64_t wants = 0;
  std::uint64_t hits = 0;    ///< The wanted experts that were cached when their step began.
  std::uint64_t copies = 0;  ///< How often an expert was copied into the cache, apart from `preload`.

  double hit_rate() const { return wants > 0 ? static_cast<double>(hits) / static_cast<double>(wants) : 0; }
};

/// Runs each layer's steps through a cache. The policy has `trace.experts` experts to score in each layer,
/// and sees no router logits.
replay_result replay(const routing_trace& trace, const replay_options& options);

// Two policies that know the future, as bounds for real ones. They can be used only in a `replay` of the
// trace that they were made from, which must outlive them.
namespace eviction {

/// Belady's optimum: evicts the expert whose next use is furthest away. Use it with `admission::better`, so
/// that a miss whose own next use is further still stays out.
any_eviction_policy belady(const routing_trace& trace);

/// Scores each expert by how many of the trace's steps want it. With `preload` and `admission::better`, it is
/// the best cache that never changes.
any_eviction_policy most_wanted(const routing_trace& trace);

}  // namespace eviction
}  // namespace strata
