#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace strata::detail {

/// Whose a conversation is, and for how long it may be kept.
struct conversation_owner {
  /// Digests of the client's API key and of its `cache_salt`. Each is empty if there is none.
  std::string key, salt;
  /// The names by which it can be deleted, as hashes.
  std::vector<std::uint64_t> labels;
  bool lasting = true;  ///< Whether it may outlive the process.

  /// Whether one may go on from the other's conversations, or learn anything of them.
  bool shares_with(const conversation_owner& other) const { return key == other.key && salt == other.salt; }
  /// Whether a conversation of this owner may be kept in place of one of `other`.
  bool can_replace(const conversation_owner& other) const {
    return shares_with(other) && (lasting || !other.lasting);
  }
  bool has(std::uint64_t label) const { return std::ranges::find(labels, label) != labels.end(); }
};

}  // namespace strata::detail
