#pragma once

// Compiles JSON Schemas into grammar rules. Each function throws as `constraint_factory::make` does.

#include "grammar.hpp"
#include "strata/text/reply_rules.hpp"

namespace strata::detail {

/// The rule for a structured answer: a JSON value with its properties in the schema's order. The order
/// matters because schema authors put a reasoning field before the conclusion that should follow from it.
rule answer_rule(grammar& target, const json_schema& source);

/// The rule for a tool's arguments as a JSON object, with the properties in any order.
rule json_arguments_rule(grammar& target, const callable_tool& tool);

/// The rule for a tool's arguments as `<parameter=...>` blocks, in any order. String values are raw text,
/// without quotes or escapes, and all other values are JSON.
rule tagged_arguments_rule(grammar& target, const callable_tool& tool);

}  // namespace strata::detail
