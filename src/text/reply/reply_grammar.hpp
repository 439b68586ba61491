#pragma once

#include <optional>

#include "../grammar/grammar.hpp"
#include "strata/text/reply_rules.hpp"

namespace strata::detail {

/// Returns the grammar of a whole reply, including its thinking, or nothing if the rules need no grammar.
/// Throws as `constraint_factory::make` does.
std::optional<grammar> reply_grammar(const reply_rules& rules);

}  // namespace strata::detail
