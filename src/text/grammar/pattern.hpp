#pragma once

// Compiles regular expressions, and JSON Schema's `pattern` and `format` keywords, into grammar rules.

#include <cstdint>
#include <optional>
#include <string_view>

#include "value_rules.hpp"

namespace strata::detail {

/// What `\w` matches.
inline constexpr std::string_view word_letters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

struct pattern_rule {
  rule characters = grammar::nothing;
  bool keeps_length = true;     ///< Whether the rule also enforces the requested length bounds.
  bool has_assertions = false;  ///< Then it must go to `intersection_of`.
};

/// Returns a rule for the strings that contain a match of `pattern`, a regular expression in JavaScript
/// syntax, with Python's named groups and flags. Returns nothing if the pattern is malformed, or uses
/// look-behind, back-references, word boundaries or Unicode properties other than general categories.
std::optional<pattern_rule> compile_pattern(character_rules& characters, std::string_view pattern,
                                            count_range length);

struct regex_options {
  /// If false, the syntax is that of Python and Rust, whose differences docs/text.md lists.
  bool is_javascript = true;
  bool ignores_case = false;
  bool dot_is_any = false;
  /// The regex is for a lexer, where a lazy quantifier would change what is matched.
  bool is_terminal = false;
};

/// Returns a rule for the strings that match `regex` from start to end. Where `compile_pattern` would return
/// nothing or use an assertion, this throws a `usage_error` with the cause and its position.
rule compile_regex(character_rules& characters, std::string_view regex, regex_options options = {});

/// Returns a regular expression for a JSON Schema `format`, or for its commonly used subset, or an empty
/// string if there is none.
std::string pattern_of_format(std::string_view format);

}  // namespace strata::detail
