#include "call_rules.hpp"

namespace strata::detail {

call_rules::call_rules(const reply_rules& rules)
    : syntax(rules.syntax),
      markup(markup_of(rules.syntax)),
      parallel(rules.parallel_calls),
      answer_is_json(rules.answer.has_value()),
      may_quote(rules.calls != call_policy::required && !rules.answer) {
  if (rules.calls == call_policy::none) return;
  for (const callable_tool& each : rules.tools) {
    if (!rules.only_tool.empty() && each.name != rules.only_tool) continue;
    tools.try_emplace(each.name, tool{find_parameter_kinds(each), each.parameters.strict});
    has_strict_tool = has_strict_tool || each.parameters.strict;
  }
}

const call_rules::tool* call_rules::find_tool(const std::string& name) const {
  const auto found = tools.find(name);
  return found == tools.end() ? nullptr : &found->second;
}

}  // namespace strata::detail
