#pragma once

// Scores an eviction policy on a routing trace. It runs the engine's own expert cache, with no weights.

#include "strata/moe/eviction.hpp"
#include "strata/moe/trace.hpp"

namespace strata {

/// Which of a step's misses enter the cache.
enum class admission {
  every_miss,      ///< All, as when the engine fetches every miss over PCIe.
  clearly_better,  ///< Those that score a fifth more than the lowest, as when the CPU runs every miss.
  better,          ///< Those that score more than the lowest, as in a textbook cache.
};

struct replay_options {
  int slots = 0;                   ///< Over all layers. They are dealt to the layers in turn.
  any_eviction_policy eviction{};  ///< Empty: the built-in policy.
  admission admits = admission::every_miss;
  bool preload = false;  ///< Starts with the experts that score best at the first call, not with none.
};

/// A step wants each of its experts once, however many of its tokens selected it.
struct replay_result {
  std::uint64_t wants = 0;
  std::uint64_t hits = 0;    ///< Wanted experts that were cached when their step began.
  std::uint64_t copies = 0;  ///< Of experts into the cache.

  double hit_rate() const { return wants > 0 ? static_cast<double>(hits) / static_cast<double>(wants) : 0; }
};

replay_result replay(const routing_trace& trace, const replay_options& options);

// Two policies that know the future, as bounds for real ones. The trace must outlive them, and they suit only
// its `replay`.
namespace eviction {

/// Belady's optimum: evicts the expert whose next use is furthest away. Use it with `admission::better`.
any_eviction_policy belady(const routing_trace& trace);

/// Scores each expert by how many of the trace's steps want it. With `preload` and `admission::better`, it is
/// the best cache that never changes.
any_eviction_policy most_wanted(const routing_trace& trace);

}  // namespace eviction
}  // namespace strata
