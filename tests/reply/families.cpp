// The replies of gpt-oss, Gemma 4 and GLM: parsing them, and constraining them.

#include <doctest/doctest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "replies.hpp"
#include "strata/core/error.hpp"

namespace strata::test::families {
namespace {

using namespace detail;
using json = nlohmann::ordered_json;

reply_rules rules_of(call_syntax syntax, thinking_state thinking) {
  const json_schema schema{R"({"properties": {"s": {"type": "string"}, "n": {"type": "integer"}}})"};
  return {.syntax = syntax, .thinking = thinking, .tools = {{"f", schema}}, .max_repeats = 0};
}

const reply_rules harmony = rules_of(call_syntax::harmony, thinking_state::possible);
const reply_rules gemma = rules_of(call_syntax::gemma, thinking_state::possible);
const reply_rules glm = rules_of(call_syntax::key_value, thinking_state::closed);

const std::string analysis = "<|channel|>analysis<|message|>", final_answer = "<|channel|>final<|message|>",
                  next = "<|end|><|start|>assistant",
                  to_f = "<|channel|>commentary to=functions.f<|message|>", quote = R"(<|"|>)";

std::string read(const reply_rules& rules, std::string_view reply, bool whole = true) {
  return shown(read_reply(rules, byte_tokens(reply), whole));
}

std::string glm_argument(const std::string& key, const std::string& value) {
  return "<arg_key>" + key + "</arg_key><arg_value>" + value + "</arg_value>";
}

/// Writes a value as Gemma's chat template does.
std::string gemma_value(const json& value) {
  if (value.is_string()) return quote + value.get<std::string>() + quote;
  if (!value.is_structured()) return value.is_null() ? "None" : value.dump();
  std::string text;
  for (const auto& item : value.items())
    text +=
        (text.empty() ? "" : ",") + (value.is_object() ? item.key() + ":" : "") + gemma_value(item.value());
  return value.is_object() ? '{' + text + '}' : '[' + text + ']';
}

std::string random_text(std::mt19937& random, const std::vector<std::string>& fragments, int most) {
  std::string text;
  for (auto count = random() % most; count > 0; --count) text += fragments[random() % fragments.size()];
  return text;
}

json random_value(std::mt19937& random, int depth) {
  const auto kind = random() % (depth > 0 ? 5 : 3);
  if (kind == 0)
    return random_text(random, {"\"", "\\", "\\n", "\n", "é", "<", "<|", "}", ",", ":", "'", " "}, 8);
  if (kind == 1) return static_cast<int>(random() % 100) - 50;
  if (kind == 2) return std::vector<json>{true, false, nullptr, 1.5e-7}[random() % 4];
  json made = kind == 3 ? json::array() : json::object();
  for (auto count = random() % 4; count > 0; --count)
    (kind == 3 ? made[made.size()] : made["k " + std::to_string(count)]) = random_value(random, depth - 1);
  return made;
}

/// Returns the text that the constraint forces once it has been given `written`.
std::string forced_after(token_constraint& constraint, std::string_view written) {
  for (const token_id token : byte_tokens(written)) constraint.accept(token);
  std::string text;
  while (const auto token = constraint.forced()) {
    CHECK(constraint.allows(*token));
    text += reply_vocabulary().piece(*token);
    constraint.accept(*token);
  }
  return text;
}

}  // namespace

TEST_CASE("Harmony's channels are thinking, remarks, calls and the answer") {
  CHECK(read(harmony, analysis + "Hm." + next + final_answer + "Hi") == "(Hm.)Hi");
  CHECK(read(harmony, analysis + "a" + next + analysis + "b" + next + final_answer + "Hi<|end|>") ==
        "(a\n\nb)Hi");
  CHECK(read(harmony, "<|channel|>commentary<|message|>Wait." + next + to_f + "{}") == "Wait.[f {}]");
  CHECK(read(harmony, "<|channel|>commentary to=assistant" + analysis + "Hm.") == "(Hm.)");
  CHECK(read(harmony, "<|channel|>final <|constrain|>json<|message|>{}") == "{}");
  CHECK(read(harmony, "No header") == "No header");
  CHECK(read(harmony, analysis + "Hm." + next + "<|chan", false) == "(Hm.)");
  for (const std::string header :
       {" to=functions.f<|channel|>commentary json", "<|channel|>analysis to=f code",
        "<|channel|>commentary to=functions.f<|constrain|>json"})
    CHECK(read(harmony, header + R"(<|message|> {"s": "<|end|>"})") == R"([f {"s": "<|end|>"}])");
  CHECK(read(harmony, to_f, false) == "[f  CUT");
  CHECK(read(harmony, to_f + R"({"s": "a)") == R"([f {"s": "a CUT)");
  CHECK(read(harmony, to_f + "ls -l") == "[f ls -l CUT");
  CHECK(read(harmony, to_f + "{}" + next + to_f + "{'n': 1,}") == R"([f {}][f {"n": 1}])");
}

TEST_CASE("a Harmony message that lacks its message tag is not lost") {
  CHECK(read(harmony, "<|channel|>final Hello there") == "Hello there");
  CHECK(read(harmony, "<|channel|>finalHello", false) == "Hello");
  CHECK(read(harmony, "<|channel|>final\n" + std::string(2000, 'a')) == std::string(2000, 'a'));
  CHECK(read(harmony, "<|channel|>analysis Hm." + next + final_answer + "Hi") == "(Hm.)Hi");
  CHECK(read(harmony, R"(<|channel|>commentary to=functions.f json{"n": 1})") == R"([f {"n": 1}])");
  const std::string header = next + "<|channel|>commentary to=functions.f <|constrain|>json<|message|>";
  for (std::size_t size = next.size(); size < header.size(); ++size)
    CHECK(read(harmony, analysis + "Hm." + header.substr(0, size), false) == "(Hm.)");
}

TEST_CASE("Gemma may think more than once") {
  const auto thought = [](const std::string& text) { return "<|channel>thought\n" + text + "<channel|>"; };
  CHECK(read(gemma, thought("a") + thought("") + thought("b") + "Hi") == "(a\n\nb)Hi");
  CHECK(read(gemma, "One." + thought("a") + " Two.") == "One.(a) Two.");
  CHECK(read({.syntax = call_syntax::gemma}, thought("") + "Hi") == "Hi");
  for (const std::string& text : {"Write `" + thought("a") + "`.", "```\n" + thought("a"),
                                  std::string("It writes <|channel>thought first.")})
    CHECK(read({.syntax = call_syntax::gemma}, text) == text);
  CHECK(read(gemma, "<|tool_call>call:f{s:" + quote + "<|channel>thought" + quote + "}") ==
        R"([f {"s":"<|channel>thought"}])");
}

TEST_CASE("an opening tag that the token limit cuts off is not text") {
  CHECK(read(gemma, "<|channel>", false).empty());
  CHECK(read(gemma, "Hi<|channel>th", false) == "Hi");
  CHECK(read(gemma, "Hi.<|tool_call>call:", false) == "Hi.");
  CHECK(read(gemma, "<", false) == "<");
}

TEST_CASE("GLM and Gemma may call straight below a quotation") {
  for (const auto& [rules, call] : {std::pair(glm, std::string("<tool_call>f</tool_call>")),
                                    std::pair(gemma, std::string("<|tool_call>call:f{}<tool_call|>"))}) {
    const std::string twice = call + call;
    for (const std::string text : {"It says:\n> No such file", "Run:\n\n    ls", "I will look"})
      CHECK(read(rules, (text + '\n').append(twice)) == text + "[f {}][f {}]");
    CHECK(read(rules, "I will look" + call) == "I will look[f {}]");
    for (const std::string& text : {"> " + twice, "> Run:" + call, "    x = \"" + call, "> Write " + call,
                                    "    " + call, "    f('" + call + "')", "> a\n" + call + "\n> b",
                                    "```\nx" + call, "Use " + call + " to call.", "使用" + call + "来调用。"})
      CHECK(read(rules, text) == text);
  }
  CHECK(read(glm, "Write <tool_call>name</tool_call>") == "Write <tool_call>name</tool_call>");
}

TEST_CASE("Harmony's markup is text where the model quotes it") {
  const std::string quoted = "Write " + next + to_f + "{}.";
  CHECK(read(harmony, final_answer + quoted) == quoted);
  CHECK(read(harmony, analysis + "Is <|end|> a tag?") == "(Is <|end|> a tag?)");
  CHECK(read({.syntax = call_syntax::harmony, .thinking = thinking_state::possible}, to_f + "{}") == "{}");
  reply_rules stopping = harmony;
  stopping.stop_strings = {"an"};
  CHECK(read(stopping, analysis + "an" + next + final_answer + "Plan") == "(an)Pl");
}

TEST_CASE("Gemma's calls become JSON") {
  const auto call = [](const std::string& arguments) {
    return "<|tool_call>call:f" + arguments + "<tool_call|>";
  };
  CHECK(read(gemma, "<|channel>thought\nHm.\n<channel|>Wait." + call("{}") + call("{n:1}")) ==
        R"((Hm.)Wait.[f {}][f {"n":1}])");
  CHECK(read(gemma, call("{s:" + quote + "<tool_call|>" + quote + "}")) == R"([f {"s":"<tool_call|>"}])");
  CHECK(read(gemma, call(R"({"s": "a:}", )" + quote + "a:b" + quote + ":None,}")) ==
        R"([f {"s": "a:}", "a:b":null}])");
  CHECK(read(gemma, call("{n:1")) == R"([f {"n":1 CUT)");
  CHECK(read(gemma, "<|tool_call>call:f{s:" + quote + "a") == R"([f {"s":"a CUT)");
  for (const std::string& text : {"```\n" + call("{}") + "\n```", std::string("<|tool_call> opens a call.")})
    CHECK(read(gemma, text) == text);
}

TEST_CASE("GLM's arguments get their types from the schema") {
  const auto call = [](const std::string& arguments) { return "<tool_call>f" + arguments + "</tool_call>"; };
  CHECK(read(glm, "Wait.\n" + call("") + call(glm_argument("s", "7") + glm_argument("n", "7"))) ==
        R"(Wait.[f {}][f {"s":"7","n":7}])");
  CHECK(read(glm, call("\n<arg_key>s</arg_key>\n<arg_value>\na\n</arg_value>\n")) == R"([f {"s":"\na\n"}])");
  CHECK(read(glm, call(glm_argument("s", "</arg_value> <b"))) == R"([f {"s":"</arg_value> <b"}])");
  CHECK(read(glm, "<tool_call>f" + glm_argument("n", "1")) == R"([f {"n":1}])");
  CHECK(read(glm, "<tool_call>f<arg_key>s</arg_key><arg_value>a") == R"([f {"s":"a CUT)");
  CHECK(read(glm, R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)") == "[f {}]");
  for (const std::string& text :
       {"`" + call("") + "`", std::string("<tool_call> opens a call."), std::string("<tool_call>f<b>")})
    CHECK(read(glm, text) == text);
}

TEST_CASE("any arguments survive each family's syntax") {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const json arguments{{"s", "0" + random_value(random, 0).dump()},
                         {"x", json::array({random_value(random, 3)})}};
    const auto check = [&](const reply_rules& rules, const std::string& reply) {
      CAPTURE(reply);
      const auto pieces = read_reply(rules, long_tokens(reply));
      REQUIRE(pieces.size() == 3);
      CHECK(pieces[2].what == reply_piece::kind::call_ended);
      CHECK(json::parse(pieces[1].text) == arguments);
    };
    check(harmony, to_f + arguments.dump());
    check(gemma, "<|tool_call>call:f" + gemma_value(arguments) + "<tool_call|>");
    check(glm, "<tool_call>f" + glm_argument("s", arguments["s"]) + glm_argument("x", arguments["x"].dump()));
  }
}

TEST_CASE("each family's reply is well formed however it is split and wherever it breaks off") {
  const std::vector<std::pair<reply_rules, std::vector<std::string>>> cases = {
      {harmony, {analysis, final_answer, next, to_f, "<|end|>", "<|message|>", "<|channel|>", " to="}},
      {gemma,
       {"<|channel>thought", "<channel|>", "<|tool_call>call:f{", "<|tool_call>", "<tool_call|>", quote,
        "s:"}},
      {glm,
       {"<tool_call>f", "</tool_call>", "<arg_key>s</arg_key><arg_value>", "<arg_key>", "</arg_value>"}}};
  std::mt19937 random(2);
  for (auto [rules, fragments] : cases) {
    fragments.insert(fragments.end(),
                     {"{", "}", "[", "]", "\"", "\": \"", "\\", ",", "<", "é", "\n", "\n\n", "`", "10"});
    for (int round = 0; round < 1500; ++round) {
      const std::string reply = random_text(random, fragments, 16);
      const bool whole = random() % 2 == 0;
      CAPTURE(reply);
      const auto pieces = read_reply(rules, byte_tokens(reply), whole);
      CHECK(is_well_formed(pieces, rules.syntax));
      CHECK(pieces == read_reply(rules, long_tokens(reply), whole));
    }
  }
}

TEST_CASE("Harmony's grammar allows its headers, and keeps to the tool choice") {
  const auto allowed = [](call_policy calls, const std::string& reply) {
    reply_rules rules = harmony;
    rules.calls = calls;
    rules.tools.front().parameters.strict = true;
    return admits(*reply_constraints().make(rules), long_tokens(reply));
  };
  const std::string thought = analysis + "Hm." + next,
                    remark = "<|channel|>commentary<|message|>Wait." + next;
  for (const call_policy calls : {call_policy::automatic, call_policy::none, call_policy::required}) {
    CHECK(allowed(calls, thought + to_f + R"({"n": 1})") == (calls != call_policy::none));
    CHECK(allowed(calls, " to=functions.f<|channel|>commentary json<|message|>{}") ==
          (calls != call_policy::none));
    CHECK(allowed(calls, (thought + remark).append(final_answer).append("Hi")) ==
          (calls != call_policy::required));
    CHECK_FALSE(allowed(calls, thought + to_f + R"({"n": "1"})"));
    CHECK(allowed(calls, "<|channel|>analysis to=functions.f code<|message|>{}") ==
          (calls != call_policy::none));
    CHECK_FALSE(allowed(calls, R"(<|channel|>analysis to=functions.f<|message|>{"n": "1"})"));
    CHECK_FALSE(allowed(calls, thought));
  }
}

TEST_CASE("a thinking budget closes the thinking in each family's markup") {
  const auto budgeted = [](reply_rules rules, thinking_state thinking, call_policy calls) {
    rules.thinking = thinking;
    rules.calls = calls;
    rules.thinking_budget = 0;
    return reply_constraints().make(rules);
  };
  CHECK(forced_after(*budgeted(glm, thinking_state::open, call_policy::required), "") == "</think>");
  CHECK(forced_after(*budgeted(gemma, thinking_state::possible, call_policy::required),
                     "<|channel>thought") == "\n<channel|>");
  CHECK(forced_after(*budgeted(harmony, thinking_state::possible, call_policy::none), analysis) ==
        next + final_answer);
  const auto may_call = budgeted(harmony, thinking_state::possible, call_policy::automatic);
  CHECK(forced_after(*may_call, analysis) == next + "<|channel|>");
  CHECK(forced_after(*may_call, "analysis<|message|>") == next + final_answer);
}

TEST_CASE("a call on Harmony's analysis channel is not closed as thinking") {
  reply_rules rules = harmony;
  rules.thinking_budget = 0;
  for (const std::string header :
       {"<|channel|>analysis to=functions.f code", " to=functions.f<|channel|>analysis"})
    CHECK(forced_after(*reply_constraints().make(rules), header + R"(<|message|>{"s": "a)").empty());
}

TEST_CASE("the grammar allows brackets in Gemma's bare keys") {
  const json_schema schema{R"({"properties": {"filter[x]": {"type": "integer"}}, "required": ["filter[x]"]})",
                           true};
  CHECK(admits(*reply_constraints().make({.syntax = call_syntax::gemma, .tools = {{"f", schema}}}),
               long_tokens("<|tool_call>call:f{filter[x]:1}<tool_call|>")));
}

TEST_CASE("a strict tool with uniqueItems is refused in Gemma's syntax") {
  const json_schema set{R"({"properties": {"a": {"type": "array", "uniqueItems": true}}})", true};
  CHECK_THROWS_WITH_AS(reply_constraints().make({.syntax = call_syntax::gemma, .tools = {{"f", set}}}),
                       doctest::Contains("uniqueItems"), usage_error);
}

}  // namespace strata::test::families
