#pragma once

// Converts template values to text as Python does: `repr`, `str`, `json.dumps` and string formatting.

#include "value.hpp"

namespace strata::detail::jinja {

/// Python's `repr`.
value to_repr(const value& item);

/// Python's `str`, except that an undefined value becomes the empty string.
value to_string(const value& item);

/// The options of Python's `json.dumps`.
struct json_style {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<attributed_text> indent;
  attributed_text item_separator{", "};
  attributed_text key_separator{": "};
};

value to_json(const value& item, const json_style& style);

/// `pattern % operands`, with the conversions `s r d i x X e f g`.
value format_percent(const attributed_text& pattern, const value& operands);

/// `pattern.format(...)`, with fields that are empty, numbered or named.
value format_braces(const attributed_text& pattern, const arguments& given);

}  // namespace strata::detail::jinja
