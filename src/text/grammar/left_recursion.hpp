#pragma once

#include <vector>

#include "grammar.hpp"

namespace strata::detail {

/// Returns a cycle of rules, each of which can begin with the next, or no rules if there is none. It looks at
/// the rules before `end`, which must refer to no later ones. Members and computed languages count as text.
std::vector<rule> find_left_recursion(const grammar& g, rule end);

}  // namespace strata::detail
