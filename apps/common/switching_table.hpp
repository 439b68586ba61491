#pragma once

// What other engines' names mean here. docs/switching.md is made from this table.

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace strata::app {

/// The first rule that fits a name and its value is followed. If none fits, the name may be one of ours.
struct switching_rule {
  /// Joined by spaces: flags, config keys and STRATA_ variables.
  std::string_view names;
  /// What a flag takes: nothing; a placeholder in capitals, or two; or the only values that fit, joined by
  /// '|'. Brackets make it optional.
  std::string_view takes;
  /// Settings of ours, joined by spaces. In NAME=VALUE, {} is their value, and a bare NAME stands for
  /// NAME={}. NAME+=VALUE adds to a list. Of A|B, the first that the program has is meant. A NAME in capitals
  /// is a variable to export, unless the user has set it.
  std::string_view becomes;
  /// Printed when the rule is followed.
  std::string_view remark;
  /// Makes our value from theirs. Unset if the rule does not fit it.
  std::optional<std::string> (*convert)(const std::string& value) = nullptr;
  std::string_view condition;  ///< For the manual: what `convert` does.
};

struct switching_section {
  std::string_view title;
  std::span<const switching_rule> rules;
};

std::span<const switching_section> switching_table();

}  // namespace strata::app
