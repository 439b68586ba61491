#include <doctest/doctest.h>

#include "../../src/text/grammar/json_text.hpp"
#include "replies.hpp"
#include "strata/core/error.hpp"

namespace strata::test {
namespace {

using namespace detail;
using doctest::Contains;

const callable_tool add{"add", {R"({"properties": {"a": {"type": "integer"}, "b": {"type": "string"}},
                                    "required": ["a"]})"}};
const std::string add_one =
    "<tool_call>\n<function=add>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call>";
const std::string add_nothing = "<tool_call>\n<function=add>\n</function>\n</tool_call>";
const std::string ask_time = "<tool_call>\n<function=now>\n</function>\n</tool_call>";

reply_rules calling(call_policy calls, call_syntax syntax = call_syntax::tagged_parameters) {
  return {.syntax = syntax, .tools = {add, {"now"}}, .calls = calls};
}

bool allowed(const reply_rules& rules, std::string_view reply) {
  const bool by_bytes = admits(*reply_constraints().make(rules), byte_tokens(reply));
  CHECK(admits(*reply_constraints().make(rules), long_tokens(reply)) == by_bytes);
  return by_bytes;
}

void make_for(const std::string& schema) { reply_constraints().make({.answer = json_schema{schema, true}}); }

/// Simulates a model that tries to generate `wanted`. Returns the text up to the end of the first run of
/// tokens that the constraint forces.
std::string until_forced(token_constraint& constraint, std::string_view wanted) {
  std::vector<token_id> written;
  const auto write = [&](token_id token) {
    constraint.accept(token);
    written.push_back(token);
  };
  for (const token_id token : byte_tokens(wanted)) {
    if (constraint.forced()) break;
    write(token);
  }
  while (const auto token = constraint.forced()) write(*token);
  return reply_vocabulary().decode(written);
}

std::string repeated(std::string_view text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

}  // namespace

TEST_CASE("an unrestricted reply has no constraint") {
  CHECK_FALSE(reply_constraints().make({}));
  CHECK_FALSE(reply_constraints().make(calling(call_policy::automatic)));
}

TEST_CASE("a lenient tool's costly pattern does not get a strict tool refused") {
  const json_schema costly{
      R"({"properties": {"a": {"type": "string", "format": "uri", "pattern": "a.{40}$"}}})", false};
  const json_schema url{R"({"properties": {"a": {"type": "string", "format": "uri", "maxLength": 2083}}})",
                        true};
  CHECK(reply_constraints().make({.tools = {{"f", costly}, {"g", url}}}));
}

TEST_CASE("the model thinks freely before a constrained answer") {
  reply_rules rules{.thinking = thinking_state::open, .answer = json_schema{}};
  CHECK(allowed(rules, "Any </thing> at all\n</think>\n\n{\"a\": [1, null]}"));
  CHECK_FALSE(allowed(rules, "{}"));
  CHECK_FALSE(allowed(rules, "</think>Here: </think>{}"));
  CHECK_FALSE(allowed(rules, "</think>{\"a\": 1"));
  CHECK_FALSE(allowed(rules, "</think>{} and more"));
  CHECK_FALSE(allowed(rules, "</think>{" + std::string(100, ' ') + "}"));
  rules.thinking = thinking_state::possible;
  CHECK(allowed(rules, "<think>Hm</think>{}"));
  CHECK(allowed(rules, "{}"));
  CHECK_FALSE(allowed(rules, "Hm</think>{}"));
}

TEST_CASE("a JSON string allows partial characters, but not invalid UTF-8 or turn markers") {
  const reply_rules rules{.answer = json_schema{R"({"type": "string"})"}};
  CHECK(allowed(rules, "\"🙂é海\""));
  for (const char* broken : {"\"\xE6\xB5\"", "\"\xC0\x80\"", "\"\xED\xA0\x80\"", "\"\\ud800\"", "\"\n\""}) {
    CHECK_FALSE(allowed(rules, broken));
  }
  const auto constraint = reply_constraints().make(rules);
  constraint->accept('"');
  for (const token_id token : {stop_token() - 1, stop_token(), stop_token() + 1, 100'000}) {
    CHECK_FALSE(constraint->allows(token));
  }
}

TEST_CASE("a long length limit holds when the automaton discards its states") {
  const reply_rules rules{.answer =
                              json_schema{R"({"type": "string", "minLength": 5000, "maxLength": 5000})"}};
  CHECK(allowed(rules, '"' + std::string(5000, 'a') + '"'));
  CHECK_FALSE(allowed(rules, '"' + std::string(5001, 'a') + '"'));

  const reply_rules nested{.answer = json_schema{R"({"items": {"type": "string", "maxLength": 5000}})"}};
  CHECK(allowed(nested, "[\"" + repeated("null", 1250) + "\", \"\"]"));
  CHECK_FALSE(allowed(nested, "[\"a" + repeated("null", 1250) + "\"]"));
}

TEST_CASE("tool_choice is enforced") {
  reply_rules rules = calling(call_policy::required);
  CHECK(allowed(rules, add_one + "\n" + ask_time));
  for (const std::string& reply : {std::string(), "Text" + add_one, add_nothing})
    CHECK_FALSE(allowed(rules, reply));
  rules.parallel_calls = false;
  CHECK(allowed(rules, ask_time));
  CHECK_FALSE(allowed(rules, add_one + "\n" + ask_time));
  rules.only_tool = "add";
  CHECK(allowed(rules, add_one));
  CHECK_FALSE(allowed(rules, ask_time));
  rules.only_tool = "other";
  CHECK_THROWS_WITH_AS(reply_constraints().make(rules), Contains("\"other\""), usage_error);
  CHECK_THROWS_WITH_AS(reply_constraints().make({.calls = call_policy::required}), Contains("no tools"),
                       usage_error);

  CHECK(allowed(calling(call_policy::none), "Only <text>"));
  CHECK_FALSE(allowed(calling(call_policy::none), ask_time));

  rules = calling(call_policy::automatic);
  rules.tools.front().parameters.strict = true;
  CHECK(allowed(rules, "Only text"));
  CHECK(allowed(rules, "Text first.\n\n" + add_one));
  CHECK_FALSE(allowed(rules, "Text first.\n\n" + add_nothing));
  rules.answer = json_schema{};
  CHECK(allowed(rules, "{}"));
  CHECK(allowed(rules, add_one));
  CHECK_FALSE(allowed(rules, "Only text"));
}

TEST_CASE("each tool-call syntax has a grammar") {
  const std::string call = R"({"name": "add", "arguments": {"b": "x", "a": 1}})";
  const auto required = [](call_syntax syntax) { return calling(call_policy::required, syntax); };
  CHECK(allowed(required(call_syntax::tagged_json), "<tool_call>\n" + call + "\n</tool_call>"));
  CHECK(allowed(required(call_syntax::json_list), "<|tool_call|>[" + call + ", " + call + "]"));
  CHECK_FALSE(allowed(required(call_syntax::json_list), "<|tool_call|>[]"));

  reply_rules llama = calling(call_policy::automatic, call_syntax::bare_json);
  llama.parallel_calls = false;
  CHECK(allowed(llama, R"({"name": "add", "parameters": {"a": 1}})"));
  CHECK(allowed(llama, "Text with { in it"));
  CHECK_FALSE(allowed(llama, R"( {"name": "add", "parameters": {}})"));
}

TEST_CASE("the grammar ignores a call quoted in code, and constrains the calls after it") {
  reply_rules rules = calling(call_policy::automatic);
  rules.parallel_calls = false;
  for (const std::string& quoted :
       {"```\n" + add_nothing + "\n```\nSo.\n", std::string("Write `<tool_call>`.\n")}) {
    CHECK(allowed(rules, quoted));
    CHECK(allowed(rules, quoted + add_one));
    CHECK_FALSE(allowed(rules, quoted + add_nothing));
  }
}

TEST_CASE("the grammar accounts for a code fence opened in the prompt") {
  reply_rules rules = calling(call_policy::automatic);
  rules.parallel_calls = false;
  rules.continued_text = "```\n";
  CHECK(allowed(rules, add_nothing + "\n```\n" + add_one));
}

TEST_CASE("a raw string may quote a closing tag, except where that would end it") {
  const std::string start = "<tool_call>\n<function=add>\n<parameter=a>\n1\n</parameter>\n<parameter=b>\n";
  const std::string end = "\n</parameter>\n</function>\n</tool_call>";
  const auto with_value = [&](const std::string& value) { return start + value + end; };
  CHECK(allowed(calling(call_policy::required), with_value("<p>\n</p>")));
  for (const std::string quoted :
       {"+<function>f</function>\n+ </parameter> <p", "x</parameter>", "\n</function>"}) {
    const reply_rules rules = calling(call_policy::required);
    CHECK(allowed(rules, with_value(quoted)));
    CHECK(shown(read_reply(rules, long_tokens(with_value(quoted)))) ==
          R"([add {"a":1,"b":)" + json_quoted(quoted) + "}]");
  }
  for (const std::string markup :
       {"x</parameter> \n<parameter=a>", "</function>\n</tool_call>", "x\n</parameter>y"})
    CHECK_FALSE(allowed(calling(call_policy::required), with_value(markup)));
  CHECK_FALSE(allowed(calling(call_policy::required), start + "x\n</parameter>\n<parameter=a>\nwrong" + end));
}

TEST_CASE("a schema that is malformed, impossible or too large is refused") {
  const auto check = [](const std::string& schema, const char* words) {
    CHECK_THROWS_WITH_AS(make_for(schema), Contains(words), usage_error);
  };
  check("{", "not a JSON object");
  check("false", "no value");
  check(R"({"type": "integer", "minimum": 0.2, "maximum": 0.8})", "no value");
  check(R"({"properties": {"next": {"$ref": "#"}}, "required": ["next"]})", "no value");
  check(R"({"$ref": "#"})", "circle");
  check(repeated(R"({"items":)", 65) + "true" + std::string(65, '}'), "64 deep");
  check("{" + std::string(1 << 20, ' ') + "}", "1 MiB");
  check("{" + repeated(R"("a": 1,)", 1024) + R"("a": 1})", "1024 keys");
  check(R"({"anyOf": [)" + repeated("{},", 1024) + "{}]}", "1024 alternatives");
  check(R"({"allOf": [)" + repeated(R"({"anyOf": [{}, {}]},)", 20) + "{}]}",
        "the schema of the response format");
}

TEST_CASE("the refusal of an impossible or oversized schema names the property") {
  const std::string crossed = R"({"type": "integer", "minimum": 2, "maximum": 1})";
  const auto object = [](const std::string& properties, const std::string& required) {
    return R"({"type": "object", "properties": {)" + properties + R"(}, "required": [")" + required +
           R"("]})";
  };
  // The optional property is impossible too, but does no harm.
  const std::string flat = object(R"("spare": )" + crossed + R"(, "age": )" + crossed, "age");
  CHECK_THROWS_WITH_AS(make_for(object(R"("user": )" + flat, "user")),
                       Contains(R"("user.age", allows no value)"), usage_error);
  for (const call_syntax syntax : {call_syntax::tagged_parameters, call_syntax::key_value,
                                   call_syntax::tagged_json, call_syntax::gemma}) {
    const reply_rules rules{.syntax = syntax, .tools = {{"f", {flat, true}}}, .calls = call_policy::required};
    CHECK_THROWS_WITH_AS(reply_constraints().make(rules), Contains(R"(tool "f", at the property "age")"),
                         usage_error);
  }
  const std::string huge = R"({"const": [)" + repeated("1,", 500'000) + "1]}";
  CHECK_THROWS_WITH_AS(make_for(object(R"("list": )" + huge, "list")), Contains(R"("list", exceeds a limit)"),
                       usage_error);
}

TEST_CASE("the thinking budget is capped to leave room for the answer") {
  CHECK(capped_thinking_budget(100, 4096) == 100);
  CHECK(capped_thinking_budget(100'000, 4096) == 3072);
  CHECK(capped_thinking_budget(100'000, 1500) == 988);
  CHECK(capped_thinking_budget(100'000, 100) == 50);
  CHECK(capped_thinking_budget(100'000, 1) == 0);
}

TEST_CASE("thinking is closed when its budget is spent") {
  const auto written = [](int budget, std::string_view wanted, thinking_state state = thinking_state::open) {
    const reply_rules rules{.thinking = state, .thinking_budget = budget, .max_tokens = 20};
    return until_forced(*reply_constraints().make(rules), wanted);
  };
  CHECK(written(3, "abcdef") == "abc\n</think>\n\n");
  CHECK(written(0, "abcdef") == "\n</think>\n\n");
  CHECK(written(3, "ab\ndef") == "ab\n</think>\n\n");
  CHECK(written(3, "ab海def") == "ab海\n</think>\n\n");
  CHECK(written(99, "0123456789abcdef") == "0123456789\n</think>\n\n");
  CHECK(written(10, "a</think>0123456789") == "a</think>0123456789");
  CHECK(written(3, "0123456789", thinking_state::possible) == "0123456789");
  CHECK(written(3, "<think>0123456789", thinking_state::possible) == "<think>01\n</think>\n\n");

  const auto constraint = reply_constraints().make(
      {.thinking = thinking_state::open, .answer = json_schema{}, .thinking_budget = 2});
  until_forced(*constraint, "abc");
  CHECK_FALSE(constraint->allows('c'));
  CHECK(admits(*constraint, byte_tokens("{}")));
}

TEST_CASE("with no budget, thinking is still closed in time for an answer") {
  std::string counting;
  for (int number = 0; number < 1000; ++number) counting += std::to_string(number);
  for (const int max_tokens : {200, 16, 1000}) {
    const auto constraint = reply_constraints().make(
        {.thinking = thinking_state::open, .max_tokens = max_tokens, .recovers_from_loops = false});
    REQUIRE(constraint);
    CHECK(until_forced(*constraint, counting) == counting.substr(0, max_tokens / 2) + "\n</think>\n\n");
  }
}

TEST_CASE("thinking that goes round in a loop is closed") {
  reply_rules rules{.thinking = thinking_state::open};
  const std::string loop = repeated("Wait, no. ", 300);
  CHECK(until_forced(*reply_constraints().make(rules), "So:" + loop) ==
        "So:" + loop.substr(0, 2048) + "\n</think>\n\n");
  CHECK(until_forced(*reply_constraints().make(rules), "</think>" + loop) == "</think>" + loop);
  std::string counting;
  for (int number = 0; number < 1000; ++number) counting += "Step " + std::to_string(number);
  CHECK(until_forced(*reply_constraints().make(rules), counting) == counting);
  rules.recovers_from_loops = false;
  CHECK_FALSE(reply_constraints().make(rules));
}

}  // namespace strata::test
