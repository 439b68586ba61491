#pragma once

#include <map>
#include <string>

#include "../grammar/json_text.hpp"

namespace strata::detail {

/// The parts of `reply_rules` that parsing tool calls needs.
struct call_rules {
  struct tool {
    parameter_kinds parameters;
    bool strict = false;
  };

  explicit call_rules(const reply_rules& rules);

  /// Returns null if this request may call no tool of that name.
  const tool* find_tool(const std::string& name) const;

  call_syntax syntax;
  const reply_markup& markup;
  bool parallel;
  /// Structured output: a call can only start the reply, as JSON strings may contain tags.
  bool answer_is_json;
  bool may_quote;  ///< Markdown can quote a call. False if the reply is constrained to calls or to JSON.
  bool has_strict_tool = false;
  std::map<std::string, tool> tools;  ///< Only the tools that this request may call.
};

}  // namespace strata::detail
