#pragma once

#include <optional>

#include "../grammar/grammar.hpp"
#include "strata/text/reply_rules.hpp"

namespace strata::detail {

/// The grammar of a whole reply, thinking included, or nothing if the rules allow any. Throws as
/// `constraint_factory::make` does.
std::optional<grammar> reply_grammar(const reply_rules& rules);

}  // namespace strata::detail
