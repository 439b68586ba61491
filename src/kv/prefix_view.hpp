#pragma once

// What a conversation is good for, whether it is in RAM or on disk.

#include <span>

#include "strata/kv/snapshot.hpp"

namespace strata::detail {

/// A view of a conversation's tokens, and the places from which it can go on.
struct prefix_view {
  std::span<const token_id> tokens;
  std::vector<int> places;  ///< Of its checkpoints, ascending.
  bool any_length = false;

  /// How many tokens it has in common with the start of `other`.
  int shared_with(std::span<const token_id> other) const;
  /// The furthest that it can go on from, up to `limit`. 0 if nowhere.
  int resume_point(int limit) const;
  int end() const { return resume_point(static_cast<int>(tokens.size())); }
};

prefix_view prefix_view_of(const kv_snapshot& snapshot, bool any_length);

/// How much one conversation offers a prompt, and the most that any has in common with it.
struct best_match {
  int length = 0, shared = 0;

  /// Whether `candidate` offers more than those before it. The prompt's last token is left to read.
  bool consider(const prefix_view& candidate, std::span<const token_id> prompt);
};

/// What an older conversation adds to a newer one.
enum class added_value {
  nothing,     ///< Once the newer has taken over its checkpoints.
  last_reply,  ///< Only a short end: a reply that the client dropped or rewrote. It is not worth a file.
  more,
};

added_value added_value_of(const prefix_view& older, const prefix_view& newer);
/// A conversation with this `end()` adds `more` to any that shares fewer tokens with it.
int least_shared_to_replace(int end);

/// The first checkpoint, which ends the system prompt, and the last three.
inline constexpr std::size_t essential_checkpoints = 4;

/// Drops checkpoints until at most `most` are left: from the middle, where they stand closest; then those of
/// the core but the last.
void thin_out(std::map<int, checkpoint>& checkpoints, std::size_t most);

}  // namespace strata::detail
