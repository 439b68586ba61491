#pragma once

// From JSON Schema to grammar. Each function throws as `constraint_factory::make` does.

#include "grammar.hpp"
#include "strata/text/reply_rules.hpp"

namespace strata::detail {

/// A JSON value with its properties in the schema's order, since authors put the reasons before the verdict.
rule answer_rule(grammar& target, const json_schema& source);

/// A tool's arguments as a JSON object, in any order.
rule json_arguments_rule(grammar& target, const callable_tool& tool);

/// A tool's arguments as `<parameter=...>` blocks, in any order: strings as they are, and all else as JSON.
rule tagged_arguments_rule(grammar& target, const callable_tool& tool);

}  // namespace strata::detail
