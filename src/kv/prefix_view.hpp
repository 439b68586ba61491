#pragma once

// Prefix matching: how much of a prompt a snapshot covers, and whether one snapshot supersedes another. The
// RAM and the disk tier share it.

#include <span>

#include "strata/kv/snapshot.hpp"

namespace strata::detail {

/// A view of a snapshot's tokens, with the positions at which it can resume.
struct prefix_view {
  std::span<const token_id> tokens;
  std::vector<int> places;  ///< The positions of its checkpoints, ascending.
  bool any_length = false;

  /// The length of the prefix that it shares with `other`.
  int shared_with(std::span<const token_id> other) const;
  /// The last position, up to `limit`, at which the snapshot can resume. Zero if there is none.
  int resume_point(int limit) const;
  int end() const { return resume_point(static_cast<int>(tokens.size())); }
};

prefix_view prefix_view_of(const kv_snapshot& snapshot, bool any_length);

/// The best result so far in a search for a prompt's prefix. `length` is the most tokens that a snapshot can
/// restore. `shared` is the longest common prefix, which is longer if no checkpoint lies at its end.
struct best_match {
  int length = 0, shared = 0;

  /// Updates both fields, and returns whether `candidate` restores more tokens than any before it. The
  /// prompt's last token is never counted, because it must be prefilled to get its logits.
  bool consider(const prefix_view& candidate, std::span<const token_id> prompt);
};

/// What keeping an older snapshot adds to having a newer one.
enum class added_value {
  nothing,     ///< It is a prefix of the newer one, which can take over its checkpoints.
  last_reply,  ///< Only a short tail: a reply that the client dropped or rewrote. It is not worth a file.
  more,
};

added_value added_value_of(const prefix_view& older, const prefix_view& newer);
/// A snapshot with this `end()` adds `more` to any newer one that shares fewer tokens than this with it.
int least_shared_to_replace(int end);

/// The checkpoints that are dropped last: the first, which ends the system prompt, and the last three.
inline constexpr std::size_t essential_checkpoints = 4;

/// Drops checkpoints until at most `most` are left. The inessential ones go first, each time the one that
/// leaves the smallest gap. Then the essential ones go, and the latest is kept longest.
void thin_out(std::map<int, checkpoint>& checkpoints, std::size_t most);

}  // namespace strata::detail
