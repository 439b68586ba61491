// Tool calls that a model wrote wrongly: each is either repaired or not run.

#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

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
