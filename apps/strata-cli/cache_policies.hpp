#pragma once

// Ways to run one layer's expert cache, tried on a trace.

#include <string_view>

#include "routing_trace.hpp"

namespace strata::app {

/// A window wants each expert that it runs once, and hits those that were cached when it began.
struct cache_tally {
  std::uint64_t wants = 0, hits = 0;
  std::uint64_t copies = 0;  ///< Of experts into the cache.
};

struct cache_policy {
  std::string_view name, rule;
  /// Adds to `tally`.
  void (*replay)(const layer_trace& layer, int experts, int slots, cache_tally& tally);
};

std::span<const cache_policy> cache_policies();

}  // namespace strata::app
