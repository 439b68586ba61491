#pragma once

#include <span>
#include <vector>

#include "strata/core/ids.hpp"

namespace strata::detail {

/// What followed the last time that a text ended as it does now.
struct repetition {
  int matched = 0;  ///< Tokens that agree, up to `longest_match`.
  std::span<const token_id> continuation;
};

inline constexpr int shortest_match = 3;
inline constexpr int longest_match = 24;

/// Finds the repetitions of one growing text. It looks only at places that end in much the same
/// `shortest_match` tokens, so a long text costs little more than a short one.
class prompt_lookup {
 public:
  /// The latest of the longest matches, or none if all are below `shortest_match`. Each `text` must begin
  /// with the one before.
  repetition find(std::span<const token_id> text);

 private:
  // A place is a length of the text, and those whose endings hash alike form a chain. Zero ends it.
  std::vector<int> latest_;                                      ///< By hash.
  std::vector<int> earlier_ = std::vector<int>(shortest_match);  ///< By place.
};

}  // namespace strata::detail
