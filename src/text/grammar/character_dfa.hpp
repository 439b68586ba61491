#pragma once

// Compiles regular rules into a DFA over characters. A grammar can offer a choice between rules, but only a
// DFA can demand several at once, or that one does not match.

#include <optional>
#include <vector>

#include "value_rules.hpp"

namespace strata::detail {

struct character_dfa {
  /// Disjoint sets of characters. The DFA treats all the characters of one letter alike.
  std::vector<character_set> letters;
  std::vector<std::int32_t>
      moves;  ///< For each state, the next state after each letter. It starts in state 0.
  std::vector<bool> accepts;

  std::size_t next(std::size_t state, std::size_t letter) const {
    return moves[state * letters.size() + letter];
  }
};

/// Returns the DFA of the strings that all of `rules` match. They must be made from the rules of `characters`
/// by choices, sequences, repeats and assertions, without recursion. Returns nothing if that exceeds the
/// grammar's work limit.
std::optional<character_dfa> intersection_of(character_rules& characters, const std::vector<rule>& rules);

/// Returns the rule for the strings of `dfa` with this `length`, which is `grammar::nothing` if there are
/// none. Returns nothing if that exceeds the grammar's work limit.
std::optional<rule> rule_of_dfa(character_rules& characters, std::shared_ptr<const character_dfa> dfa,
                                count_range length);

}  // namespace strata::detail
