#pragma once

// Compiles the notation of the Lark parser, in which OpenAI's custom tools describe their input, into grammar
// rules.

#include <string_view>

#include "value_rules.hpp"

namespace strata::detail {

/// Returns the rule called `start`. Throws a `usage_error` with a line and a column if `text` is malformed,
/// exceeds a limit, or uses what docs/text.md does not list.
rule compile_lark(character_rules& characters, std::string_view text);

}  // namespace strata::detail
