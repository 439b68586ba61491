#include "openai/custom_tools.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace strata::detail::serve {

std::optional<input_grammar> make_custom(chat::tool& offered, const field& grammar) {
  offered.parameters =
      R"({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]})";
  const field definition = grammar["definition"], syntax = grammar["syntax"];
  if (!definition) return std::nullopt;
  const bool is_regex = syntax.choice("lark|regex") == 1;
  chat::append_line(offered.description, fmt::format("The input follows this {} grammar:\n{}",
                                                     syntax.text_or("lark"), definition.text()));
  return input_grammar{is_regex, definition.text()};
}

std::string custom_arguments(const std::string& input) { return text_of({{"input", input}}); }

std::string custom_input_of(const reply_part& call) {
  const json arguments = arguments_of(call);
  if (arguments.empty()) return {};
  const field input = arguments.size() == 1 ? field(arguments.front()) : field(arguments)["input"];
  return input.is_text() ? input.text() : call.text;
}

}  // namespace strata::detail::serve
