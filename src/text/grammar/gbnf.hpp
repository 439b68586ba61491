#pragma once

// Compiles GBNF, llama.cpp's notation for context-free grammars, into grammar rules.

#include <string_view>

#include "value_rules.hpp"

namespace strata::detail {

/// Returns the rule called `root`. Throws a `usage_error` with a line and a column if `text` is malformed,
/// exceeds a limit, uses a rule that it does not define, or has left recursion.
rule compile_gbnf(character_rules& characters, std::string_view text);

}  // namespace strata::detail
