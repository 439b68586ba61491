#pragma once

// How replicas divide the machine's GPUs and cores, and which replica gets each conversation.

#include <deque>
#include <span>

#include "strata/options.hpp"
#include "strata/runtime/schedule/job.hpp"

namespace strata::detail::serve {

/// The options for each replica, with its own GPUs and its own part of `cores`. If `whole` names no GPUs,
/// they are assigned in order from GPU 0. Throws `usage_error` if the named GPUs cannot be divided evenly.
std::vector<engine_options> options_per_replica(const engine_options& whole, int replicas,
                                                std::span<const int> cores);

/// Remembers which replica served each recent conversation, so that the next turn goes to the replica whose
/// prefix cache has it.
class replica_affinity {
 public:
  /// The replica that served the longest remembered prefix of the job's prompt, among conversations of the
  /// same owner.
  std::optional<int> find(const job& work) const;
  void remember(const job& work, int replica);

 private:
  struct entry {
    std::size_t length = 0;
    std::uint64_t hash = 0;  ///< The hash of the first `length` tokens.
    int replica = 0;
  };

  std::deque<entry> entries_;  ///< Oldest first.
};

}  // namespace strata::detail::serve
