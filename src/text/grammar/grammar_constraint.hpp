#pragma once

#include <memory>

#include "grammar.hpp"
#include "strata/text/token_constraint.hpp"

namespace strata::detail {

class token_trie;

/// Returns a constraint that allows the tokens that can continue a match of `language`, and stop tokens once
/// the match is complete. `grammar::finish` must have been called. If `accept` is given a token that the
/// grammar forbids, the constraint allows every token from then on.
std::shared_ptr<token_constraint> make_grammar_constraint(grammar language,
                                                          std::shared_ptr<const token_trie> tokens);

}  // namespace strata::detail
