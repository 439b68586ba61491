// Serves test_schemas.py. Each line of input is a schema, how to use it, and texts to try. Each line of
// output says which of them the grammar admits, and gives values made by random walks through it.

#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <stdexcept>

#include "../replies.hpp"
#include "strata/core/error.hpp"

namespace {

using namespace strata;
using namespace strata::detail;
using json = nlohmann::json;

reply_rules rules_for(const json& task) {
  const json_schema schema{task.at("schema").get<std::string>(), task.at("strict").get<bool>()};
  if (task.at("syntax").is_null()) return {.answer = schema, .max_repeats = 0};
  return {.syntax = static_cast<call_syntax>(task.at("syntax").get<int>()),
          .tools = {{"f", schema}},
          .calls = call_policy::required,
          .parallel_calls = false,
          .max_repeats = 0};
}

/// The answer or the arguments of a random reply, as the parser reads them. Nothing if it goes on too long.
std::optional<std::string> walk(const reply_rules& rules, std::mt19937& random) {
  const auto constraint = test::reply_constraints().make(rules);
  std::vector<token_id> reply;
  while (reply.size() < 600) {
    const std::vector<token_id> allowed = test::allowed_tokens(*constraint);
    if (allowed.empty()) throw std::logic_error("the constraint breaks its contract");
    // Leaning towards the later tokens, which close things, keeps strings short.
    const token_id token = allowed[std::max(random() % allowed.size(), random() % allowed.size())];
    if (token == test::stop_token()) {
      const auto pieces = test::read_reply(rules, reply);
      return rules.answer ? pieces.at(0).text : pieces.at(1).text;
    }
    constraint->accept(token);
    reply.push_back(token);
  }
  return std::nullopt;
}

json run(const json& task) {
  const reply_rules rules = rules_for(task);
  json result = {{"admitted", json::array()}, {"walks", json::array()}};
  try {
    test::reply_constraints().make(rules);
  } catch (const usage_error& refusal) {
    return {{"refusal", refusal.what()}};
  }
  for (const json& text : task.at("texts")) {
    const auto tokens = test::long_tokens(text.get<std::string>());
    result["admitted"].push_back(test::admits(*test::reply_constraints().make(rules), tokens));
  }
  std::mt19937 random(1);
  for (int count = task.at("walks").get<int>(); count > 0; --count) {
    if (const auto value = walk(rules, random)) result["walks"].push_back(*value);
  }
  return result;
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line);) std::cout << run(json::parse(line)) << '\n';
  return 0;
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}
