#include "codec/answer_constraints.hpp"

#include <nlohmann/json.hpp>

#include "codec/foreign_fields.hpp"

namespace strata::detail::serve {
namespace {

/// A regex that matches exactly the strings in a list.
std::string regex_of_choices(const field& choices) {
  constexpr std::string_view syntax = R"(\^$.|?*+()[]{})";
  std::string regex;
  for (const field& choice : choices.items()) {
    regex += '|';
    for (const char byte : choice.text()) {
      if (syntax.find(byte) != std::string_view::npos) regex += '\\';
      regex += byte;
    }
  }
  return regex.substr(1);
}

}  // namespace

void read_answer_constraint(reply_rules& rules, const field& body) {
  using enum answer_pattern::notation;
  const auto takes = [&](const field& given) {
    // A regex may well be a word such as "none", which in other fields asks for nothing.
    if (given.is_text() ? given.text().empty() : asks_nothing(given)) return false;
    if (rules.pattern || rules.answer) given.refuse("only one grammar, regex, choice or schema");
    return true;
  };
  const field outputs = asks_nothing(body["structured_outputs"]) ? field() : body["structured_outputs"];
  for (const field& given : {body["grammar"], body["guided_grammar"], outputs["grammar"]})
    if (!asks_nothing(given) && takes(given)) rules.pattern = {gbnf, given.text()};
  for (const field& given : {body["guided_regex"], outputs["regex"]})
    if (takes(given)) rules.pattern = {regex, given.text()};
  for (const field& given : {body["guided_choice"], outputs["choice"]})
    if (takes(given)) rules.pattern = {regex, regex_of_choices(given)};
  for (const field& given : {body["guided_json"], outputs["json"]})
    if (takes(given))
      rules.answer =
          json_schema{.text = given.is_text() ? given.text() : given.object_text(), .strict = true};
  if (takes(outputs["json_object"])) rules.answer = json_schema{};
  for (const field& given : {outputs["structural_tag"], rules.pattern ? body["grammar_lazy"] : field()})
    if (!asks_nothing(given)) given.refuse("none, since a constraint here covers the whole answer");
}

}  // namespace strata::detail::serve
