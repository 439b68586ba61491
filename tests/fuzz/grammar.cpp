// Fuzzes the grammar. The input is one byte of options followed by a JSON Schema, a GBNF or Lark grammar,
// or a regex. It also seeds a random walk through the grammar.

#include <random>

#include "../../src/text/grammar/json_text.hpp"
#include "../reply/replies.hpp"
#include "target.hpp"

namespace strata::test {

void fuzz(std::string_view input) {
  if (input.empty()) return;
  const unsigned options = static_cast<unsigned char>(input.front());
  const detail::json_schema schema{std::string(input.substr(1)), (options & 4) != 0};
  detail::reply_rules rules{
      .syntax = static_cast<detail::call_syntax>(((options & 3) | (options >> 2 & 4)) % 7), .max_repeats = 0};
  if (options >= 0xC0) {
    rules.pattern = {static_cast<detail::answer_pattern::notation>(options & 1), schema.text};
  } else if ((options & 8) != 0) {
    rules.answer = schema;
  } else {
    rules.tools = {{"f", schema}};
    if (options >= 0x80)
      rules.tools = {{"f",
                      {R"({"properties": {"input": {"type": "string"}}, "required": ["input"]})", true},
                      detail::input_grammar{(options & 4) != 0, schema.text}}};
    rules.calls = detail::call_policy::required;
  }
  const auto constraint = reply_constraints().make(rules);

  std::minstd_rand random(std::hash<std::string_view>{}(input));
  std::vector<token_id> reply;
  while (reply.size() < 100 && !constraint->allows(stop_token())) {
    const std::vector<token_id> allowed = allowed_tokens(*constraint);
    require(!allowed.empty());
    reply.push_back(allowed[random() % allowed.size()]);
    constraint->accept(reply.back());
  }
  const bool whole = constraint->allows(stop_token());
  const auto pieces = read_reply(rules, reply, whole);
  require(is_well_formed(pieces));
  if (whole && !rules.pattern) require(detail::kind_of_json(pieces.at(rules.answer ? 0 : 1).text) != 0);
}

}  // namespace strata::test
