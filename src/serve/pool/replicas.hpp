#pragma once

// How replicas share a machine, and its conversations.

#include <deque>
#include <span>

#include "strata/options.hpp"
#include "strata/runtime/schedule/job.hpp"

namespace strata::detail::serve {

/// Options for each replica, with its own cards and its own part of `cores`. If none are named, the first
/// replica gets card 0, the next card 1, and so on. Throws `usage_error` if the cards cannot be shared
/// evenly.
std::vector<engine_options> options_per_replica(const engine_options& whole, int replicas,
                                                std::span<const int> cores);

/// Remembers which replica read each of the latest conversations.
class replica_affinity {
 public:
  /// The home of the longest of its owner's conversations that a job goes on from.
  std::optional<int> find(const job& work) const;
  void remember(const job& work, int replica);

 private:
  struct entry {
    std::size_t length = 0;
    std::uint64_t hash = 0;  ///< Of so many tokens.
    int replica = 0;
  };

  std::deque<entry> entries_;  ///< Oldest first.
};

}  // namespace strata::detail::serve
