#pragma once

// Compiles JSON Schemas into grammar rules. Each function throws as `constraint_factory::make` does.

#include "grammar.hpp"
#include "strata/text/reply_rules.hpp"

namespace strata::detail {

/// The rule for a structured answer: a JSON value with its properties in the schema's order. The order
/// matters because schema authors put a reasoning field before the conclusion that should follow from it.
rule answer_rule(grammar& target, const json_schema& source);

/// The rule for a tool's arguments in a call of this syntax, with the properties in any order. Where each
/// argument has tags of its own, a string is raw text, without quotes or escapes, and any other value is
/// JSON.
rule arguments_rule(grammar& target, const callable_tool& tool, call_syntax syntax);

}  // namespace strata::detail
