#pragma once

// What the flags, config keys and variables of other engines mean here. The tables in docs/switching.md are
// generated from this one.

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace strata::app {

/// The first rule that matches a name and its value is applied. If none matches, the name may be one of ours.
struct foreign_rule {
  /// The foreign flags, config keys and STRATA_ variables that it covers, joined by spaces.
  std::string_view names;
  /// What follows the flag: nothing, one or two placeholders in capitals, or the only values that match,
  /// joined by '|'. Brackets make the value optional.
  std::string_view takes;
  /// Our options that replace it, joined by spaces. In NAME=VALUE, {} stands for the foreign value, and a
  /// bare NAME is short for NAME={}. NAME+=VALUE appends to a list. A|B means the first of the two that the
  /// program offers. A NAME in capitals is an environment variable to export, unless the user has set it.
  std::string_view becomes;
  /// Printed after the foreign name when the rule is applied. If it starts with "is not needed" and `becomes`
  /// is empty, the manual only lists the names. If it starts with "is refused", it is thrown as an error.
  std::string_view remark;
  /// Optional. Converts the foreign value to ours, or returns nothing if the rule does not match that value.
  std::optional<std::string> (*convert)(const std::string& value) = nullptr;
  std::string_view condition;  ///< Describes `convert` in the manual.
};

struct foreign_section {
  std::string_view title;
  std::span<const foreign_rule> rules;
};

std::span<const foreign_section> foreign_table();

/// The long flag, without its dashes, that one of llama.cpp's environment variables stands for. Empty if
/// `variable` is not one of them.
std::string flag_of_llama_variable(std::string_view variable);

}  // namespace strata::app
