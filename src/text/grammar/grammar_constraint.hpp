#pragma once

#include <memory>

#include "grammar.hpp"
#include "strata/text/token_constraint.hpp"

namespace strata::detail {

class token_trie;

/// Allows the tokens that continue a text of `language`, which must be finished, and stop tokens where that
/// text is whole. If it is made to accept a token that it refuses, it allows every token from then on.
std::shared_ptr<token_constraint> make_grammar_constraint(grammar language,
                                                          std::shared_ptr<const token_trie> tokens);

}  // namespace strata::detail
