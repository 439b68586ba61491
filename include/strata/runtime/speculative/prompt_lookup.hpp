#pragma once

// Prompt lookup: drafts tokens by finding an earlier occurrence of a text's last tokens.

#include <span>
#include <vector>

#include "strata/core/ids.hpp"

namespace strata::detail {

/// An earlier occurrence of a text's last tokens, and the tokens that followed it.
struct repetition {
  int matched = 0;  ///< The length of the match, up to `longest_match`.
  std::span<const token_id> continuation;
};

inline constexpr int shortest_match = 3;
inline constexpr int longest_match = 24;

/// An n-gram index of one growing text. A search visits only the positions whose last `shortest_match` tokens
/// have the same hash as the text's, so a long text costs little more than a short one.
class prompt_lookup {
 public:
  /// Returns the most recent of the longest matches, or an empty one if none reaches `shortest_match` tokens.
  /// Each call's `text` must extend the previous call's.
  repetition find(std::span<const token_id> text);

 private:
  // A hash table with chaining. An entry is the position just after an n-gram, and 0 ends a chain.
  std::vector<int> latest_;  ///< For each hash, the latest position.
  /// For each position, the previous one with the same hash.
  std::vector<int> earlier_ = std::vector<int>(shortest_match);
};

}  // namespace strata::detail
