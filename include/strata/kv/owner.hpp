#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace strata::detail {

/// The client that a cached conversation belongs to, and how long the conversation may be kept.
struct conversation_owner {
  /// Digests of the client's API key and of its `cache_salt`. Each is empty if there is none.
  std::string key, salt;
  /// Hashes of the names by which a client can delete the conversation.
  std::vector<std::uint64_t> labels;
  bool lasting = true;  ///< Whether the conversation may stay on disk after the process ends.

  /// Whether the two owners may reuse each other's cached prefixes, or learn anything about them.
  bool shares_with(const conversation_owner& other) const { return key == other.key && salt == other.salt; }
  /// Whether this owner's snapshot may replace one of `other`. A temporary one never replaces a lasting one.
  bool can_replace(const conversation_owner& other) const {
    return shares_with(other) && (lasting || !other.lasting);
  }
  bool has(std::uint64_t label) const { return std::ranges::find(labels, label) != labels.end(); }
};

}  // namespace strata::detail
