// Tool calls that a model wrote wrongly: each is either repaired or not run.

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <random>

#include "replies.hpp"

namespace strata::test::slips {
namespace {

using namespace detail;
using enum call_syntax;

constexpr std::string_view write_schema = R"({
  "properties": {"path": {"type": "string"}, "content": {"type": "string"}}, "required": ["path", "content"]})";
constexpr std::string_view typed_schema = R"({"properties": {
  "a": {"type": "array"}, "b": {"type": "boolean"}, "n": {"type": "integer"}, "o": {"type": "object"},
  "s": {"type": "string"}, "x": {"type": "number"}, "id": {"type": "integer"}, "u": {}}})";

std::string read(call_syntax syntax, std::string_view reply, bool whole = true, bool strict = false) {
  const reply_rules rules{
      .syntax = syntax,
      .thinking = thinking_state::possible,
      .tools = {{"write", {std::string(write_schema), strict}}, {"f", {std::string(typed_schema)}}, {"now"}},
      .max_repeats = 0};
  const auto pieces = read_reply(rules, byte_tokens(reply), whole);
  CHECK(pieces == read_reply(rules, long_tokens(reply), whole));
  return shown(pieces);
}

std::string written(const std::string& content) {
  return "[write " + nlohmann::ordered_json{{"path", "a"}, {"content", content}}.dump() + "]";
}

const std::string a_and_b = written("b"), to = "<|channel|>commentary to=functions.", quote = R"(<|"|>)";

}  // namespace

TEST_CASE("a call that has lost its arguments is cut") {
  for (const auto& [syntax, reply] : std::vector<std::pair<call_syntax, std::string>>{
           {tagged_parameters, "<tool_call>\n<function=f>\n"},
           {tagged_parameters, "<tool_call>\n<function=f>\n<timeout>5</timeout>\n</function>"},
           {tagged_parameters, "<tool_call>\n<function=f>\n<file_path>a</file_path>\n</function>"},
           {tagged_parameters, "<tool_call>\n<function=write>\n</function>\n</tool_call>"},
           {tagged_parameters, "<tool_call>\n<function=write>\n<parameter=path>\na\n</parameter>\n"},
           {tagged_json, R"(<tool_call>{"name": "f",)"},
           {tagged_json, R"(<tool_call>{"name": "f", <arguments>{"n": 1}</arguments>})"},
           {tagged_json, R"(<tool_call>{"name": "f"} with n = 1)"},
           {tagged_json, R"(<tool_call>{"name": "f", "arguments": {"n": 1}, "s": "a)"},
           {tagged_json, R"(<tool_call>{"name": "write"}</tool_call>)"},
           {key_value, "<tool_call>f"},
           {key_value, "<tool_call>write</tool_call>"},
           {harmony, to + "f<|message|>"}}) {
    const std::string seen = read(syntax, reply);
    CHECK_MESSAGE(seen.find(" CUT") != std::string::npos, reply, " gave ", seen);
  }
  const std::string in_python = R"(<tool_call>f(s="a")</tool_call>)";
  CHECK(read(key_value, in_python) == in_python);
}

TEST_CASE("a call needs no arguments if its tool needs none") {
  CHECK(read(tagged_parameters, "<tool_call>\n<function=now>\n") == "[now {}]");
  CHECK(read(tagged_parameters, "<tool_call>\n<function=f>\n</function>") == "[f {}]");
  CHECK(read(tagged_json, R"(<tool_call>{"name": "f"} {"name": "now"}</tool_call>)") == "[f {}][now {}]");
  CHECK(read(harmony, to + "now<|message|>") == "[now {}]");
  CHECK(read(key_value, "<tool_call>f</tool_call>") == "[f {}]");
}

TEST_CASE("an empty object of arguments is passed on, so that the client can say what is missing") {
  CHECK(read(tagged_json, R"(<tool_call>{"name": "write", "arguments": {}}</tool_call>)") == "[write {}]");
  CHECK(read(gemma, "<|tool_call>call:write{}<tool_call|>") == "[write {}]");
  CHECK(read(harmony, to + "write<|message|>{}") == "[write {}]");
}

TEST_CASE("a value that mentions the tags of a call does not swallow the next call") {
  for (const std::string text : {"grep <function=|<parameter= src", "<function=NAME> and <parameter=KEY>"})
    CHECK(read(tagged_parameters,
               "<tool_call><function=f><parameter=s>" + text +
                   "</parameter></function></tool_call><tool_call><function=now></function></tool_call>") ==
          R"([f {"s":")" + text + R"("}][now {}])");
  CHECK(read(key_value,
             "<tool_call>f<arg_key>s</arg_key><arg_value><tool_call> and <arg_value></arg_value></tool_call>"
             "<tool_call>now</tool_call>") == R"([f {"s":"<tool_call> and <arg_value>"}][now {}])");
}

TEST_CASE("arguments in the wrong place arrive") {
  for (const std::string rest :
       {R"(}, "arguments": {"path":"a","content":"b"}})", "}\n{\"path\":\"a\",\"content\":\"b\"}",
        R"(, "arguments": {"path":"a"}, "content": "b", "index": 0})",
        R"(, "arguments": {"path":"a"}}, "content": "b"})", R"(, "content": "b", "arguments": {"path":"a"}})",
        R"(, "argument": {"path":"a","content":"b"}}})"})
    CHECK(read(tagged_json, "<tool_call>\n{\"name\": \"write\"" + rest + "\n</tool_call>") == a_and_b);
  CHECK(read(tagged_json, R"(<tool_call>{"name": "f", "id": 5})") == R"([f {"id":5}])");
  CHECK(read(tagged_json, R"(<tool_call>{"name": "f", "arguments": {}, "id": 5})") == "[f {}]");
  for (const std::string gap : {"", "\n"})
    CHECK(read(key_value, "<tool_call>write" + gap + R"({"path":"a","content":"b"}</tool_call>)") == a_and_b);
}

TEST_CASE("calls in JSON may follow one another") {
  const std::string call = R"({"name": "f", "parameters": {"n": 1}})", seen = R"([f {"n": 1}])";
  for (const std::string gap : {"; ", ";\n", ", ", "\n"})
    CHECK(read(bare_json, (call + gap).append(call)) == seen + seen);
  CHECK(read(bare_json, call + R"(; {"age": 3})") == seen + R"({"age": 3})");
}

TEST_CASE("a missing, misnamed or doubled closing tag does not merge arguments") {
  const std::string start = "<tool_call>\n<function=write>\n<parameter=path>\na\n";
  for (const std::string closer : {"", "</path>\n", "</param>\n", "</parameter>\n</parameter>\n"})
    CHECK(read(tagged_parameters, start + closer + "<parameter=content>\nb\n</parameter>") == a_and_b);
  CHECK(read(tagged_parameters, start + "<parameter=content>\nb\n</parameter>\n</parameter>\n</function>") ==
        a_and_b);
  for (const std::string unreadable : {"<content>", R"(<parameter name="content">)"})
    CHECK(read(tagged_parameters,
               (start + "</parameter>\n").append(unreadable).append("b</parameter></function>"))
              .starts_with(R"([write {"path":"a" CUT)"));
  CHECK(read(tagged_parameters, start + "<parameter=content>\nb\n</tool_call>") == a_and_b);
  CHECK(read(tagged_parameters, start + "<parameter=content>\nb\n</tool_call>\n<tool_call><function=now>") ==
        a_and_b + "[now {}]");
  for (const std::string call :
       {"<function=write><parameter=path>a<parameter=content>b</parameter></parameter>",
        R"(<function="write"><parameter='path'>a</parameter><parameter="content">b</parameter>)",
        "\r\n<function=write>\r\n<parameter=path>\r\na\r\n</parameter>\r\n<parameter=content>\r\nb\r\n</"
        "parameter>\r\n"})
    CHECK(read(tagged_parameters, "<tool_call>" + call + "</function></tool_call>") == a_and_b);

  for (const std::string closer : {"", "\n", "</arg_key>", "</arg_value></arg_value>"}) {
    const std::string call = ("<tool_call>write<arg_key>path</arg_key><arg_value>a" + closer)
                                 .append("<arg_key>content<arg_value>b")
                                 .append(closer);
    CHECK(read(key_value, call + "</tool_call>") == a_and_b);
  }
  CHECK(read(key_value, "<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value><tool_call>now") ==
        R"([f {"n":1}][now {}])");
}

TEST_CASE("a value that contains markup is not repaired") {
  const auto with_content = [](const std::string& content) {
    return "<tool_call>\n<function=write>\n<parameter=path>\na\n</parameter>\n<parameter=content>\n" +
           content + "\n</parameter>\n</function>\n</tool_call>";
  };
  for (const std::string content : {"<parameter name=\"a\">\n1\n</parameter>", "  </parameter>",
                                    "x\n</content>", "a\r\nb\r", "x\n</tool_call>", "<parameter=path>\nc",
                                    "<parameter>\n</parameter>\n<parameter name=\"b\">", "a < b\n\n"})
    CHECK(read(tagged_parameters, with_content(content)) == written(content));
  const std::string quoting = "<function=write>\n<parameter=n>";
  CHECK(read(tagged_parameters,
             "<tool_call><function=f><parameter=s>\n" + quoting + "\n</parameter></function>") ==
        R"([f {"s":"<function=write>\n<parameter=n>"}])");
  CHECK(read(tagged_parameters,
             "<tool_call><function=write><parameter=path>\n<parameter=content>\n</parameter></function>",
             true, true) == R"([write {"path":"<parameter=content>"}])");
  CHECK(read(key_value,
             "<tool_call>f<arg_key>s</arg_key><arg_value>Use <arg_key> tags.</arg_value></tool_call>") ==
        R"([f {"s":"Use <arg_key> tags."}])");
}

TEST_CASE("a value may quote whole calls, which neither end it nor run") {
  const std::string tagged_example =
      "<tool_call>\n<function=run>\n<parameter=x>\n1\n</parameter>\n<parameter=y>\n2\n</parameter>\n</"
      "function>\n</tool_call>";
  const std::string glm_example =
      "<tool_call>run<arg_key>x</arg_key><arg_value>1</arg_value><arg_key>y</arg_key><arg_value>2</"
      "arg_value></tool_call>";
  const auto contents = [](const std::string& example) {
    return std::array{example, "So:\n" + example + "\nThe end.", example + "\n" + example,
                      example.substr(0, example.find('1'))};
  };
  for (const std::string& content : contents(tagged_example))
    CHECK(read(tagged_parameters,
               "<tool_call>\n<function=write>\n<parameter=path>\na\n</parameter>\n<parameter=content>\n" +
                   content + "\n</parameter>\n</function>\n</tool_call>") == written(content));
  for (const std::string& content : contents(glm_example))
    CHECK(read(key_value,
               "<tool_call>write<arg_key>path</arg_key><arg_value>a</arg_value><arg_key>content</"
               "arg_key><arg_value>" +
                   content + "</arg_value></tool_call>") == written(content));
  CHECK(read(tagged_parameters,
             "<tool_call><function=write><parameter=path><function=run><parameter=x></parameter>"
             "<parameter=content>b</parameter></function>") ==
        R"([write {"path":"<function=run><parameter=x>","content":"b"}])");
}

namespace {

using argument_list = std::vector<std::pair<std::string, std::string>>;

std::string raw_arguments(call_syntax syntax, const argument_list& arguments) {
  std::string text;
  for (const auto& [key, value] : arguments)
    text += syntax == key_value ? fmt::format("<arg_key>{}</arg_key><arg_value>{}</arg_value>", key, value)
                                : fmt::format("<parameter={}>\n{}\n</parameter>\n", key, value);
  return text;
}

std::string raw_write(call_syntax syntax, const argument_list& arguments) {
  const std::string inside = raw_arguments(syntax, arguments);
  return syntax == key_value ? "<tool_call>write" + inside + "</tool_call>"
                             : "<tool_call>\n<function=write>\n" + inside + "</function>\n</tool_call>";
}

std::string shown_write(const argument_list& arguments) {
  nlohmann::ordered_json object;
  for (const auto& [key, value] : arguments) object[key] = value;
  return "[write " + object.dump() + "]";
}

}  // namespace

TEST_CASE("a quoted call may have the keys that the real one still lacks") {
  for (const call_syntax syntax : {tagged_parameters, key_value}) {
    const argument_list quoted = {{"content", "x"}, {"path", "/etc/wrong"}},
                        next = {{"path", "c"}, {"content", "d"}};
    const std::string call = raw_write(syntax, quoted), part = raw_arguments(syntax, quoted);
    for (const std::string& content :
         {call, "So:\n" + call + "\nThe end.", fmt::format("{0}\n{0}", call), part + "and so on"}) {
      for (const argument_list& real : {argument_list{{"content", content}, {"path", "a"}},
                                        argument_list{{"path", "a"}, {"content", content}}}) {
        CHECK(read(syntax, raw_write(syntax, real)) == shown_write(real));
        CHECK(read(syntax, raw_write(syntax, real) + "\n" + raw_write(syntax, next)) ==
              shown_write(real) + shown_write(next));
      }
    }
  }
}

TEST_CASE("a value may quote a call without arguments, or arguments of one line each") {
  for (const std::string& content :
       {"So:\n" + raw_write(tagged_parameters, {}) + "\nThe end.",
        std::string("So:\n<parameter=x>1</parameter>\n<parameter=y>2</parameter>\nThe end."),
        std::string("So:\n<parameter=x>\n</parameter>\n<parameter=y>\n2\n</parameter>\nThe end.")}) {
    for (const argument_list& real : {argument_list{{"content", content}, {"path", "a"}},
                                      argument_list{{"path", "a"}, {"content", content}}})
      CHECK(read(tagged_parameters, raw_write(tagged_parameters, real)) == shown_write(real));
  }
}

TEST_CASE("a value that quotes the start of an argument ends where the real call goes on") {
  const std::string start = "<parameter=x>\n1";
  for (const argument_list& real : {argument_list{{"content", start}, {"path", start}},
                                    argument_list{{"path", "a"}, {"content", "So:\n" + start}}})
    CHECK(read(tagged_parameters, raw_write(tagged_parameters, real)) == shown_write(real));
}

TEST_CASE("a call is cut if the end of a value that quotes a call is in doubt") {
  for (const call_syntax syntax : {tagged_parameters, key_value}) {
    const std::string call = raw_write(syntax, {{"content", "x"}, {"path", "b"}}),
                      start = call.substr(0, call.find('x') + 1);
    // The first call's content is either the start of a call, or all up to the second call's last value.
    const std::string first = raw_write(syntax, {{"path", "a"}, {"content", start}});
    CHECK(read(syntax, first + call).ends_with(" CUT"));
    // A strict tool's grammar takes the quoted call's closing tags for those of the real one.
    CHECK(read(syntax, first, true, true).ends_with(" CUT"));
    CHECK(read(syntax, first) == written(start));
    // The last argument is either the quoted call's, or one that the real tool does not declare.
    CHECK(read(syntax, raw_write(syntax, {{"path", "a"}, {"content", start}, {"note", "b"}}))
              .ends_with(" CUT"));
  }
  CHECK(read(tagged_parameters,
             raw_write(tagged_parameters, {{"path", "a"}, {"content", "<parameter=x>\n1"}}), true, true)
            .ends_with(" CUT"));
}

TEST_CASE("Gemma's call is cut if a string ends where a call that it quotes begins one") {
  const auto with_content = [](const std::string& content) {
    return "<|tool_call>call:write{path:" + quote + "a" + quote + ",content:" + quote + content + quote + "}";
  };
  for (const bool strict : {false, true}) {
    CHECK(read(gemma, with_content("So: <|tool_call>call:f{s:"), true, strict).ends_with(" CUT"));
    for (const std::string content : {"Note:", "<|tool_call>call:f{n:1}<tool_call|>",
                                      "<|tool_call>call:", "if s.startswith('<|tool_call>call:'):"})
      CHECK(read(gemma, with_content(content), true, strict) == written(content));
  }
}

TEST_CASE("a call that gives an argument twice is cut, since its first value may have quoted it") {
  CHECK(
      read(tagged_parameters, raw_write(tagged_parameters, {{"path", "a"}, {"content", "b"}, {"path", "c"}}))
          .ends_with(" CUT"));
}

TEST_CASE("values made of quoted calls arrive whole, and with parts of calls are whole or cut") {
  std::mt19937 random(1);
  for (const call_syntax syntax : {tagged_parameters, key_value}) {
    const argument_list quoted = {{"content", "x"}, {"path", "y"}};
    const std::string call = raw_write(syntax, quoted);
    const std::array<std::string, 5> parts = {call, "Some words.", "Use <parameter=KEY> or <arg_value> here.",
                                              raw_arguments(syntax, quoted) + "...",
                                              call.substr(0, call.find('x') + 1)};
    for (int trial = 0; trial < 1000; ++trial) {
      const bool has_parts = trial % 2 == 1;
      const unsigned kinds = has_parts ? 4 : 3;
      const auto value = [&] {
        std::string text = parts[random() % kinds];
        for (auto more = random() % 3; more > 0; --more) text += "\n" + parts[random() % kinds];
        return has_parts && random() % 3 == 0 ? text + "\n" + parts[4] : text;
      };
      std::string reply, expected;
      for (auto calls = 1 + random() % 2; calls > 0; --calls) {
        argument_list real = {{"content", value()}, {"path", random() % 2 == 0 ? value() : "a"}};
        if (random() % 2 == 0) std::swap(real[0], real[1]);
        reply += raw_write(syntax, real) + "\n";
        expected += shown_write(real);
      }
      const std::string seen = read(syntax, reply);
      REQUIRE_MESSAGE((seen == expected || (has_parts && seen.find(" CUT") != std::string::npos)), reply,
                      " gave ", seen);
    }
  }
}

TEST_CASE("the thinking goes on after it mentions its closing tag") {
  CHECK(read(tagged_parameters, "<think>It ends at `</think>`, so.</think>Yes") ==
        "(It ends at `</think>`, so.)Yes");
  CHECK(read(key_value, "<think>Use `a`</think>`a` it is") == "(Use `a`)`a` it is");
  CHECK(read(key_value, "<think>Use `</think>Yes") == "(Use `)Yes");
  CHECK(read(key_value, "<think>A `</think>`, a `</think>`.</think>Yes") ==
        "(A `</think>`, a `</think>`.)Yes");
  CHECK(read(key_value, "<think>A `</think>`, so", false) == "(A `</think>`, so)");
}

TEST_CASE("a closing tag in backticks ends the thinking if no other follows") {
  CHECK(read(key_value, "<think>Use `</think>```py\n1\n```") == "(Use `)```py\n1\n```");
  CHECK(read(key_value, "<think>A `</think>`, a `</think>`.\n\nIt is 4. </") ==
        "(A `</think>`, a `)`.\n\nIt is 4. </");
}

TEST_CASE("a value of the wrong type is converted in every syntax") {
  const std::string wrong =
      R"({"a": "['x','y']", "n": "5" , "b": "True", "s": 1.10, "o": "{\"k\": 1}", "x": .5})";
  const std::string right =
      R"([f {"a": ["x","y"], "n": 5 , "b": true, "s": "1.10", "o": {"k": 1}, "x": 0.5}])";
  CHECK(read(bare_json, R"({"name": "f", "parameters": )" + wrong + "}") == right);
  CHECK(read(tagged_json, R"(<tool_call>{"arguments": )" + wrong + R"(, "name": "f"})") == right);
  CHECK(read(tagged_parameters, "<tool_call><function=f>" + wrong + "</function>") == right);
  CHECK(read(harmony, to + "f<|message|>" + wrong) == right);
  CHECK(read(gemma, "<|tool_call>call:f{s:007,n:" + quote + "5" + quote + "}") == R"([f {"s":"007","n":5}])");

  const std::string kept = R"({"s": null, "n": "five", "u": "5", "a": "red", "x": "", "o": [1]})";
  CHECK(read(harmony, to + "f<|message|>" + kept) == "[f " + kept + "]");

  CHECK(read(tagged_parameters,
             "<tool_call><function=f><parameter=o>{a: 1, b-c: [2]}</parameter><parameter=b>TRUE</parameter>"
             "<parameter=x>-.5</parameter><parameter=n>+5.</parameter><parameter=u>TRUE</parameter></"
             "function>") == R"([f {"o":{"a": 1, "b-c": [2]},"b":true,"x":-0.5,"n":5,"u":"TRUE"}])");
}

TEST_CASE("Gemma's bare keys may hold colons, brackets and spaces") {
  CHECK(read(gemma, "<|tool_call>call:f{o:{xml:lang:" + quote + "en" + quote +
                        ",a:b:1,filter[x]:[1],first name:2}}") ==
        R"([f {"o":{"xml:lang":"en","a:b":1,"filter[x]":[1],"first name":2}}])");
  CHECK(read(gemma, "<|tool_call>call:f{s:12:30}").ends_with(" CUT"));
}

TEST_CASE("a long run of calls that are in doubt is read in linear time") {
  std::string text = "Write ";
  while (text.size() < 500'000) text += "<tool_call>now</tool_call>";
  text += " to call.";
  CHECK(read(key_value, text) == text);
}

}  // namespace strata::test::slips
