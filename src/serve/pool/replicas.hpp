#pragma once

// How replicas share a machine, and its conversations.

#include <deque>
#include <span>

#include "strata/options.hpp"
#include "strata/runtime/schedule/job.hpp"

namespace strata::app {

/// Options for each replica, with its own cards and its own part of `cores`. If none are named, the first
/// replica gets card 0, the next card 1, and so on. Throws `usage_error` if the cards cannot be shared
/// evenly.
std::vector<engine_options> share_out(const engine_options& whole, int replicas, std::span<const int> cores);

/// Remembers which replica read each of the latest conversations.
class conversation_homes {
 public:
  /// The home of the longest of its owner's conversations that a job goes on from.
  std::optional<int> find(const detail::job& work) const;
  void remember(const detail::job& work, int replica);

 private:
  struct home {
    std::size_t length = 0;
    std::uint64_t hash = 0;  ///< Of so many tokens.
    int replica = 0;
  };

  std::deque<home> homes_;  ///< Oldest first.
};

}  // namespace strata::app
