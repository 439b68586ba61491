#pragma once

// Gives an argument's value one of the JSON types, `kinds`, that its tool's schema allows.

#include <string>
#include <string_view>

#include "../grammar/json_text.hpp"

namespace strata::detail {

/// Converts the raw text of a value to JSON. The text becomes a string, unless it parses as another type that
/// `kinds` allows. Python literals are accepted too, because some chat templates print values that way and
/// their models imitate it.
std::string typed_value(std::string_view text, json_kinds kinds);

/// Converts a JSON value of the wrong type, such as `"5"` for an integer or `5` for a string. Returns `json`
/// unchanged if its type is right, or if it has no plain meaning in an allowed type.
std::string retyped_json(std::string_view json, json_kinds kinds);

}  // namespace strata::detail
