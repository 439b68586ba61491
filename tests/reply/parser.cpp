#include <doctest/doctest.h>

#include <array>
#include <nlohmann/json.hpp>
#include <random>

#include "replies.hpp"
#include "strata/core/error.hpp"
#include "strata/core/strings.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

using namespace detail;

constexpr std::string_view run_schema = R"({
  "$defs": {"count": {"type": "integer"}},
  "properties": {"command": {"type": "string"}, "lines": {"type": "array"}, "quiet": {"type": "boolean"},
                 "paths": {"type": ["string", "array"]},
                 "tries": {"$ref": "#/$defs/count"}, "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}}
})";

reply_rules with_tools(call_syntax syntax, thinking_state thinking = thinking_state::closed) {
  return {.syntax = syntax, .thinking = thinking, .tools = {{"run", {std::string(run_schema)}}, {"now"}}};
}

const reply_rules tagged = with_tools(call_syntax::tagged_parameters);
const reply_rules hermes = with_tools(call_syntax::tagged_json);

std::string read(reply_rules rules, std::string_view reply, bool whole = true) {
  rules.max_repeats = 0;
  std::string by_bytes = shown(read_reply(rules, byte_tokens(reply), whole));
  CHECK(shown(read_reply(rules, long_tokens(reply), whole)) == by_bytes);
  return by_bytes;
}

std::string parameter(const std::string& name, const std::string& value) {
  return "<parameter=" + name + ">\n" + value + "\n</parameter>\n";
}

std::string call_of_run(const std::string& parameters) {
  return "<tool_call>\n<function=run>\n" + parameters + "</function>\n</tool_call>";
}

const std::string list_files = call_of_run(parameter("command", "ls"));
const std::string listed = R"([run {"command":"ls"}])";

reply_format format_of(const std::string& source) { return find_reply_format({source, reply_vocabulary()}); }

}  // namespace

TEST_CASE("the reply format is detected from the chat template") {
  const reply_format flagship = format_of(read_file(data_path("../fixtures/chat-template.jinja")));
  CHECK(flagship.calls == call_syntax::tagged_parameters);
  CHECK((flagship.thinks && flagship.lists_tools && flagship.writes_calls));
  CHECK(format_of(read_file(data_path("text/templates/headers.jinja"))).calls == call_syntax::bare_json);
  CHECK(format_of(R"(<tool_call>{"name": 1, "parameters": 2})").calls == call_syntax::tagged_json);
  const reply_format listing = format_of("{% if tools %}Use <|tool_call|> and a list.{% endif %}");
  CHECK(listing.calls == call_syntax::json_list);
  CHECK((listing.lists_tools && !listing.writes_calls));
  const reply_format plain = format_of("{{ messages[0].content }}");
  CHECK(plain.calls == call_syntax::tagged_json);
  CHECK_FALSE((plain.thinks || plain.lists_tools || plain.writes_calls));
}

TEST_CASE("Flash-Next's own templates are recognised" * doctest::skip(!has_extra_data())) {
  for (const std::string name : {"flash-next.chat-template.jinja", "flash-next.chat-template.gguf.jinja"}) {
    const reply_format format = format_of(read_file(extra_data_path("reference/data/" + name)));
    CHECK(format.calls == call_syntax::tagged_parameters);
    CHECK(format.thinks);
  }
}

TEST_CASE("the end of a prompt says whether the thinking is open") {
  const auto state = [](std::string_view prompt, bool thinks = true) {
    return thinking_after(byte_tokens(prompt), {.thinks = thinks}, reply_vocabulary());
  };
  CHECK(state("assistant\n<think>\n") == thinking_state::open);
  CHECK(state("assistant\n<think>\n\n</think>\n\n") == thinking_state::closed);
  CHECK(state("assistant\n") == thinking_state::possible);
  CHECK(state("") == thinking_state::possible);
  CHECK(state("assistant\n", false) == thinking_state::closed);
}

TEST_CASE("thinking is separated from the answer") {
  const reply_rules open{.thinking = thinking_state::open};
  const reply_rules possible{.thinking = thinking_state::possible};
  CHECK(read(open, "\nOne.\n\nTwo < 3.\n</think>\n\n  Four </think>\n") ==
        "(One.\n\nTwo < 3.)  Four </think>\n");
  CHECK(read(open, "Unfinished </th", false) == "(Unfinished </th)");
  CHECK(read(possible, "\n<think>\nOne\n</think>\n\nTwo") == "(One)Two");
  CHECK(read(possible, "<think>\n\n</think>\n\nTwo") == "Two");
  CHECK(read(possible, " <this> is <think>") == " <this> is <think>");
  CHECK(read(possible, "<thi") == "<thi");
  CHECK(read({}, "\n<think>a</think> " + list_files) == "\n<think>a</think> " + list_files);

  reply_parser parser(reply_vocabulary(), possible);
  read_reply(parser, long_tokens("<think>ab</think>cd"));
  CHECK(parser.thinking_tokens() == 4);
}

TEST_CASE("a tagged call's values are exact, and typed by the schema") {
  const auto value = [](const std::string& name, const std::string& text) {
    const std::string call = read(tagged, call_of_run(parameter(name, text)));
    const std::string start = "[run {\"" + name + "\":";
    REQUIRE((call.starts_with(start) && call.ends_with("}]")));
    return call.substr(start.size(), call.size() - start.size() - 2);
  };
  CHECK(value("command", "pwd && ls") == R"("pwd && ls")");
  CHECK(value("command", "<b>海</b> &amp;") == R"("<b>海</b> &amp;")");
  CHECK(value("command", "\n    if a:\n\tb(\"\\\")\n") == R"("\n    if a:\n\tb(\"\\\")\n")");
  CHECK(value("command", "007") == R"("007")");
  CHECK(value("command", "[1]") == R"("[1]")");
  CHECK(value("command", "") == R"("")");
  CHECK(value("command", "a</parameter> b</function>\n</parameter>") ==
        R"("a</parameter> b</function>\n</parameter>")");
  CHECK(value("command", "</think></tool_call>") == R"("</think></tool_call>")");
  CHECK(value("lines", "[1]") == "[1]");
  CHECK(value("lines", "[1,") == R"("[1,")");
  // The expected values come from Python's ast.literal_eval.
  CHECK(value("lines", "['red', 'blue']") == R"(["red", "blue"])");
  CHECK(value("lines", R"([{'a': True, 'b': None}, (1e3, 2,), 'it\'s "so"\x07', "True"])") ==
        R"([{"a": true, "b": null}, [1e3, 2], "it's \"so\"\u0007", "True"])");
  CHECK(value("lines", R"([r'\d', R"\n\\", r'\''])") == R"(["\\d", "\\n\\\\", "\\'"])");
  // These expected values come from YAML's flow sequences.
  CHECK(value("lines", "[red, dark blue]") == R"(["red", "dark blue"])");
  CHECK(value("lines", "[src/a.py, 2, 'b, c',]") == R"(["src/a.py", 2, "b, c"])");
  CHECK(value("lines", "[a] or [b]") == R"("[a] or [b]")");
  CHECK(value("paths", "[draft]") == R"("[draft]")");
  CHECK(value("command", "['red']") == R"("['red']")");
  CHECK(value("unlisted", "['red']") == R"("['red']")");
  CHECK(value("paths", "['red']") == R"(["red"])");
  CHECK(value("paths", "(1)") == "\"(1)\"");
  CHECK(value("tries", " 7") == "7");
  CHECK(value("tries", R"("7")") == "7");
  CHECK(value("lines", R"("[\"a\"]")") == R"(["a"])");
  CHECK(value("quiet", "True") == "true");
  CHECK(value("note", "null") == "null");
  CHECK(value("note", "12") == R"("12")");
  CHECK(value("note", std::string(100, 'x')) == '"' + std::string(100, 'x') + '"');
  CHECK(value("unlisted", R"({"a": 1})") == R"({"a": 1})");
  CHECK(value("unlisted", "007") == R"("007")");
  CHECK(read(tagged, call_of_run(parameter("tries", "2") + parameter("command", "2"))) ==
        R"([run {"tries":2,"command":"2"}])");
}

TEST_CASE("tagged calls are found among text, with tags missing") {
  const std::string inner = "<function=run>\n" + parameter("command", "ls");
  CHECK(read(tagged, "Looking.\n\n" + list_files + "\n" + list_files + "\n") == "Looking." + listed + listed);
  CHECK(read(tagged, "<tool_call>\n<function=now>\n</function>\n</tool_call>Done") == "[now {}]Done");
  CHECK(read(tagged, "<tool_call><function=made_up></function></tool_call>") == "[made_up {}]");
  CHECK(read(tagged, "So " + inner + "</function>") == "So" + listed);
  CHECK(read(tagged, inner + "</function>\n</tool_call>") == listed);
  CHECK(read(tagged, "<tool_call>\n" + inner + "</function>") == listed);
  CHECK(read(tagged, "<tool_call>\n" + inner) == listed);
  CHECK(read(tagged, "<tool_call>\n" + inner + "</tool_call>") == listed);
  CHECK(read(tagged, "<tool_call>\n" + inner + list_files) == listed + listed);
  CHECK(read(tagged, "<tool_call>\n<function=run>\n<parameter=command>\nls\n</function>\n</tool_call>") ==
        listed);
}

TEST_CASE("text that only resembles a tool call stays text") {
  for (const std::string text :
       {"Use <tool_call> tags. ", "<function=run> is a tool", "<function=other>\n</function>",
        "a </tool_call>", "```\n<function=now>\n</function>\n```", "<tool_call>\n<func",
        "{\"name\": \"run\", \"age\": 3}\n", "[1, 2]\n{}\n[{\"name\": \"Ann\", \"arguments\": {}}]",
        "```json\n{\"name\": \"now\", \"arguments\": {}}"}) {
    CHECK(read(tagged, text) == text);
    CHECK(read(hermes, text) == text);
  }
  reply_rules rules = tagged;
  rules.calls = call_policy::none;
  CHECK(read(rules, list_files) == list_files);
  rules = tagged;
  rules.answer = json_schema{};
  const std::string quoting = R"({"a": "<tool_call><function=now></function>"})";
  CHECK(read(rules, quoting) == quoting);
  CHECK(read(rules, list_files) == listed);
}

TEST_CASE("a call that is quoted in Markdown code is text") {
  const std::string in_json = R"(<tool_call>{"name": "run", "arguments": {"command":"ls"}}</tool_call>)";
  for (const auto& example : {std::pair(tagged, list_files), std::pair(hermes, in_json)}) {
    const std::string& call = example.second;
    const std::string next_line = "\n" + call;
    const std::string twice = std::string(call).append("\n```").append(next_line);
    for (const std::string& text :
         {"So:\n```xml\n" + call + "\n```\nNot run.", "~~~\n" + call + "\n~~~",
          "````md\n```\n" + twice + "\n````", "```\nprint('```')\n~~~\n" + call + "\n```",
          "1. Write\n   ```\n   " + call + "\n   ```", "Like so: ```xml\n" + call + "```",
          "Write `" + call + "`.", "So: ```\n" + call + "\n```", "It`s so.\nWrite `" + call + "`."}) {
      CHECK(read(example.first, text) == text);
      CHECK(read(example.first, text + next_line) == text + listed);
    }
    for (const std::string text :
         {"Fence it with ``` and go on.", "It`s here.", "Run `ls` or ~/ls ~~~", "```ls```"})
      CHECK(read(example.first, text + next_line) == text + listed);
    CHECK(read(example.first, "```\nls\n```" + call) == "```\nls\n```" + listed);
  }
  const std::string writes_fence = call_of_run(parameter("command", "```"));
  CHECK(read(tagged, writes_fence + list_files) == R"([run {"command":"```"}])" + listed);
}

TEST_CASE("code and quotations begin and end where CommonMark says") {
  const std::string call = R"(<tool_call>{"name": "run", "arguments": {"command":"ls"}}</tool_call>)";
  using surroundings = std::pair<std::string, std::string>;
  // In each of these cases, markdown-it puts the call in code or in a block quote.
  for (const auto& [before, after] :
       std::vector<surroundings>{{"```\n# wrap it in ```\n", "\n```"},
                                 {"```diff\n+```\n", "\n+```\n```"},
                                 {"```\nx\n        ```\n", "\n        ```\n```"},
                                 {"```\n> ```\n", "\n```"},
                                 {"```\r\n", "\r\n```\r"},
                                 {"10. a\n\n    ```\n    ", "\n    ```"},
                                 {"It says:\n> ", "\n"},
                                 {"- > ```\n  > ", "\n  > ```"},
                                 {"So:\n\n    ", ""},
                                 {"# So\n\t", ""},
                                 {"- a\n\n      ", ""},
                                 {"Write `call: ", "` to run."},
                                 {"Write ``a ` b\n", "``"},
                                 {"It ends with ```\nWrite `call: ", "`."}}) {
    const std::string text = std::string(before).append(call).append(after);
    CHECK(read(hermes, text) == text);
    CHECK(read(hermes, std::string(text).append("\n").append(call)) == std::string(trimmed(text)) + listed);
  }
  // In these cases, markdown-it puts the call in neither.
  for (const auto& [text, gap] : std::vector<surroundings>{{"The ` char breaks it.", " "},
                                                           {"It ends with ```", "\n"},
                                                           {"A \\` and `b`", " "},
                                                           {"So:", "\n    "},
                                                           {"1. a", "\n\n    "},
                                                           {"> a", "\n\n"},
                                                           {"> ```\n> a", "\n"},
                                                           {"    ```", "\n"},
                                                           {"- a `\n- b `c`", " "}}) {
    CHECK(read(hermes, std::string(text).append(gap).append(call)) == text + listed);
  }
  CHECK(read(hermes, "A ` b " + call + "\n\nc `") == "A ` b" + listed + "c `");
}

TEST_CASE("a call that is quoted in HTML's pre or code is text") {
  const std::string in_json = R"(<tool_call>{"name": "run", "arguments": {"command":"ls"}}</tool_call>)";
  using surroundings = std::pair<std::string, std::string>;
  for (const auto& [rules, call] : {std::pair(tagged, list_files), std::pair(hermes, in_json)}) {
    for (const auto& [before, after] :
         std::vector<surroundings>{{"<pre>\n", "\n</pre>"},
                                   {"So:\n<pre><code class=\"language-xml\">", "</code></pre>"},
                                   {"<PRE>a\n\n```\n", "\n\n    </PRE>"},
                                   {"<code>\n\n", "\n</code>"},
                                   {"Write <code>", "</code> to run it."},
                                   {"Like so: <pre>a\n\n", "\n\n</pre>"},
                                   {"So <pre><code>a</code>\n", "</pre>"},
                                   {"No <pre> is needed: <code>", "</code>"}}) {
      const std::string text = std::string(before).append(call).append(after);
      CHECK(read(rules, text) == text);
      CHECK(read(rules, std::string(text).append("\n").append(call)) == text + listed);
    }
    CHECK(read(rules, "<pre>\n" + call) == "<pre>\n" + call);
    for (const std::string text :
         {"I will add a <pre> element.", "<code> is the tag.", "Use `<pre>`", "Run <code>ls</code>",
          "```\n<pre>\n```", "<preview>", "<code/>", "Use <code> so:\n```\n<tool_call>\n```"})
      CHECK(read(rules, std::string(text).append("\n").append(call)) == text + listed);
  }
  CHECK(read(tagged, "Close the <code> tag.\n" + call_of_run(parameter("command", "</code>"))) ==
        R"(Close the <code> tag.[run {"command":"</code>"}])");
}

TEST_CASE("a call after a lone backtick counts, unless the reply is truncated or a tool is strict") {
  const std::string lone = "The ` char breaks it. ";
  CHECK(read(tagged, lone + call_of_run(parameter("command", "tr -d '`'")) + "\n    " + list_files) ==
        R"(The ` char breaks it.[run {"command":"tr -d '`'"}])" + listed);
  CHECK(read(tagged, lone + list_files, false) == lone + list_files);
  reply_rules strict = tagged;
  strict.tools.front().parameters.strict = true;
  CHECK(read(strict, lone + list_files) == lone + list_files);
  CHECK(read(strict, lone + "\n" + list_files) == "The ` char breaks it." + listed);
}

TEST_CASE("a call that a sentence only mentions is text") {
  const std::string bare = R"({"name": "run", "arguments": {"command":"ls"}})";
  const std::string call = "<tool_call>\n" + bare + "\n</tool_call>";
  for (const std::string& text :
       {"You would write:\n" + bare + "\nBut I will not.", "For example:\n" + bare, bare + " is a call.",
        "Write " + call + " to list them.", "It said \"" + list_files + "\".", "<!-- " + call + " -->",
        "\t" + list_files, "\t<tool_call>\n" + bare + "\n</tool_call>",
        std::string("So <function=now></function> tells the time.")}) {
    CHECK(read(hermes, text) == text);
    CHECK(read(hermes, (text + "\n").append(call)) == text + listed);
  }
  CHECK(read(hermes, bare + "\n" + bare) == listed + listed);
  CHECK(read(hermes, "Sure. " + call + "\nDone.") == "Sure." + listed + "Done.");
  CHECK(read(hermes, "Sure. " + call.substr(0, call.size() - 16), false) ==
        R"(Sure.[run {"command":"ls CUT)");
}

TEST_CASE("a code fence opened in the prompt continues in the reply") {
  reply_rules rules = tagged;
  rules.continued_text = "Example:\n```xml\n";
  CHECK(read(rules, list_files + "\n```\n" + list_files) == list_files + "\n```" + listed);
  reply_rules forced = rules;
  forced.calls = call_policy::required;
  CHECK(read(forced, "    " + list_files) == listed);
  rules.thinking = thinking_state::open;
  CHECK(read(rules, list_files) == "(" + list_files + ")");
  CHECK(read(rules, "</think>" + list_files) == listed);
}

TEST_CASE("a string that was not escaped arrives as it was written") {
  const auto arrives_as = [](const std::string& written, const std::string& meant) {
    CHECK(read(hermes, R"(<tool_call>{"name": "run", "arguments": {"a":")" + written + R"(","b":"\t"}})") ==
          "[run " + nlohmann::json{{"a", meant}, {"b", "\t"}}.dump() + "]");
  };
  for (const std::string command :
       {R"(grep \bfoo\d+\b f)", R"(dir C:\Users\bob\new\file.txt)", R"(echo 'it'\''s' \d)",
        R"(echo 'it'\''s')", R"(copy \\nas\temp\new D:\x)", R"(sed s/a\/b\d/c/)",
        R"(printf 'a\n' | grep \w)"})
    arrives_as(command, command);
  for (const std::string text :
       {R"(dir C:\Program Files\nodejs\lib)", R"(cd C:\temp\new && grep \d f)", R"(\d+\n\w+)",
        R"(type src\new\data.txt)", R"(cd app\node_modules\.bin)", R"(dir app\node_modules\@types)",
        R"((\w+)\n(\d+))", R"(rg foo\(.*\)\n\s+bar -U)", R"($\nabla \cdot x \neq 0 \\ y$)"})
    arrives_as(text, text);
  arrives_as(R"(cd C:\\Users\\bob && grep \d f)", R"(cd C:\Users\bob && grep \d f)");
  arrives_as(R"(grep \d+ \\. f)", R"(grep \d+ \. f)");
  arrives_as(R"(\\d+\s)", R"(\d+\s)");
  arrives_as(R"(grep \"\bfoo\d\" f)", R"(grep "\bfoo\d" f)");
  arrives_as(R"(It\'s\nhere)", "It's\nhere");
  // File contents whose line breaks are escaped, but whose regular expression is not.
  arrives_as(R"(import re\nre.match('\b\d', s)\n)", "import re\nre.match('\\b\\d', s)\n");
  arrives_as(R"(import re\nx = re.compile(\"\d+\")\nprint(x))",
             "import re\nx = re.compile(\"\\d+\")\nprint(x)");
  arrives_as(R"(# don't\nx = r'\d'\nprint('a\\n'))", "# don't\nx = r'\\d'\nprint('a\\n')");
  arrives_as(R"(int f() {\n\treturn 1; /* \d */\n})", "int f() {\n\treturn 1; /* \\d */\n}");
  arrives_as(R"(echo \$HOME\nls)", "echo \\$HOME\nls");
  arrives_as(R"(ls\ngrep -E \"a\.b\" f)", "ls\ngrep -E \"a\\.b\" f");
  arrives_as(R"(\section{A}\nSo \alpha)", "\\section{A}\nSo \\alpha");
  arrives_as(R"(a\n)" + std::string(2000, 'b') + R"(\d\b\nc)", "a\n" + std::string(2000, 'b') + "\\d\\b\nc");
  arrives_as(R"(if a:\n  f('\d')\nb)", "if a:\n  f('\\d')\nb");
  CHECK(read(hermes, R"(<tool_call>{"name": "run", "arguments": {"a":"b\nc)", false) ==
        R"([run {"a":"b\nc CUT)");
}

TEST_CASE("a long string with escapes is still reported before it ends") {
  reply_rules rules = hermes;
  rules.max_repeats = 0;
  reply_parser parser(reply_vocabulary(), rules);
  const std::string start = R"(<tool_call>{"name": "run", "arguments": {"a": "\n)" + std::string(2000, 'b');
  for (const token_id token : long_tokens(start)) parser.push(token);
  CHECK(parser.push('s') == std::vector<reply_piece>{{reply_piece::kind::arguments, "s"}});
}

TEST_CASE("arguments that are nearly JSON are repaired") {
  const auto mended = [](const std::string& rest) {
    return read(hermes, R"(<tool_call>{"name": "run", )" + rest);
  };
  CHECK(mended(R"("arguments": {"a": "grep '\d+\.' f"}})") == R"([run {"a": "grep '\\d+\\.' f"}])");
  CHECK(mended(R"("arguments": {"a": "C:\users\x64\u00e9\\d"}})") ==
        R"([run {"a": "C:\\users\\x64\\u00e9\\d"}])");
  CHECK(mended(R"("arguments": {"a": "\ud83d\ude42\ud83d."}})") == R"([run {"a": "\ud83d\ude42\ufffd."}])");
  CHECK(mended(R"('arguments': {'a': ['}', True], }})") == R"([run {"a": ["}", true] }])");
  CHECK(mended(R"("arguments": "{\"a\": \"\d\"}"})") == R"([run {"a": "\\d"}])");
  CHECK(mended(R"("args": {"a": 1}})") == R"([run {"a": 1}])");
  CHECK(mended(R"("command": "ls", "tries": 2})") == R"([run {"command":"ls","tries":2}])");
  CHECK(read(tagged, "<tool_call>\n<function=run>\n{\"command\":\"ls\"}\n</function>\n</tool_call>") ==
        listed);
}

TEST_CASE("a call with unparsable arguments is reported as cut") {
  for (const std::string call :
       {R"({"name": "run", "arguments": {"a": ls}})", R"({"name": "run", "arguments": "ls -l"})",
        R"({"name": "run", "arguments": ["ls"]})", R"({"name": "run", arguments: {"a": 1}})",
        R"({"name": "run", "argum)", "<function=run>\n<parameter name=\"command\">ls</parameter></function>",
        "<function=run>\n<command>ls</command></function>", "<function=run>\nls\n</function>"}) {
    const std::string seen = read(hermes, "<tool_call>" + call);
    CHECK_MESSAGE(seen.find(" CUT") != std::string::npos, seen);
  }
}

TEST_CASE("any JSON arguments pass unchanged") {
  const std::vector<std::string> parts = {"\\", "\"",  "'", ",]", "\n", "True",
                                          "(",  "u00", "d", "🙂", "<",  "`"};
  std::mt19937 random(2);
  for (int round = 0; round < 300; ++round) {
    std::string text;
    for (int count = 0; count < 6; ++count) text += parts[random() % parts.size()];
    const std::string arguments =
        nlohmann::json{{text, {text, 1e-30, nullptr, false}}}.dump(round % 3 - 1, ' ', round % 2 == 0);
    REQUIRE(read(hermes, R"(<tool_call>{"name": "run", "arguments": )" + arguments + "}") ==
            "[run " + arguments + "]");
  }
}

TEST_CASE("thinking continued from the prompt keeps its leading space") {
  CHECK(read({.thinking = thinking_state::open, .continues_thinking = true}, " add.</think>Two") ==
        "( add.)Two");
}

TEST_CASE("a strict tool can be called only in the syntax that the grammar constrains") {
  reply_rules rules = tagged;
  rules.tools.back().parameters.strict = true;
  CHECK(read(rules, "<function=now></function>") == "<function=now></function>");
  CHECK(read(rules, "<tool_call><function=now></function>") == "[now {}]");
}

TEST_CASE("a call in the thinking counts only if the model stops there") {
  const reply_rules rules = with_tools(call_syntax::tagged_parameters, thinking_state::open);
  CHECK(read(rules, "I will look.\n" + list_files) == "(I will look.)" + listed);
  CHECK(read(rules, list_files + " Then wait.") == "(" + list_files + " Then wait.)" + listed);
  CHECK(read(rules, "Say " + list_files + "\n</think>\n\nNo.") == "(Say " + list_files + ")No.");
  CHECK(read(rules, "Say " + list_files, false) == "(Say " + list_files + ")");
}

TEST_CASE("calls in JSON are read in each of their forms") {
  const std::string call = R"({"name": "run", "arguments": {"command": "a } \" <b>"}})";
  const std::string seen = R"([run {"command": "a } \" <b>"}])";
  CHECK(read(hermes, "Well:\n<tool_call>\n" + call + "\n</tool_call>\n<tool_call>" + call) ==
        "Well:" + seen + seen);
  CHECK(read(hermes, "Well:\n" + call + "\n</tool_call>") == "Well:" + seen);
  CHECK(read(hermes, R"(<tool_call>{"arguments": {"a": [1]}, "id": 7, "name": "x"})") == R"([x {"a": [1]}])");
  CHECK(read(hermes, R"(<tool_call>{"name": "now"}</tool_call>)") == "[now {}]");
  CHECK(read(hermes, R"(<tool_call>{"name": "now", "arguments": null})") == "[now {}]");
  CHECK(read(hermes, R"(<tool_call>{"name": "run", "arguments": "{\"a\": 1}"})") == R"([run {"a": 1}])");
  CHECK(read(hermes, "<tool_call>{\"name\": \"run\", \"arguments\": {\"a\": \"\n\"}\n</tool_call>") ==
        R"([run {"a": "\n"}])");
  CHECK(read(with_tools(call_syntax::json_list), "<|tool_call|>[" + call + ", " + call + "]") == seen + seen);
  const reply_rules llama = with_tools(call_syntax::bare_json);
  CHECK(read(llama, R"({"name": "run", "parameters": {"tries": 1}})") == R"([run {"tries": 1}])");
  CHECK(read(llama, R"(<|python_tag|>{"type": "function", "name": "now", "parameters": {}})") == "[now {}]");
}

TEST_CASE("a call that breaks off is reported as cut") {
  CHECK(read(tagged, "<tool_call>\n<function=run>\n<parameter=command>\nrm -r /tm", false) ==
        R"([run {"command":"rm -r /tm CUT)");
  CHECK(read(tagged, "<tool_call>\n<function=run>\n<parameter=command>\nrm -r /tm") ==
        R"([run {"command":"rm -r /tm CUT)");
  CHECK(read(tagged, "<tool_call>\n<function=run>\n", false) == "[run  CUT");
  CHECK(read(tagged, list_files.substr(0, list_files.size() - 3), false) == listed);
  CHECK(read(hermes, R"(<tool_call>{"name": "run", "arguments": {"a": )", false) == R"([run {"a":  CUT)");
}

TEST_CASE("arguments are streamed as they are generated") {
  for (const auto& [rules, start] :
       {std::pair(tagged, "<tool_call>\n<function=run>\n<parameter=command>\n"),
        std::pair(hermes, R"(<tool_call>{"name": "run", "arguments": {"a": ")")}) {
    reply_parser parser(reply_vocabulary(), rules);
    for (const token_id token : long_tokens(start + std::string("l"))) parser.push(token);
    CHECK(parser.push('s') == std::vector<reply_piece>{{reply_piece::kind::arguments, "s"}});
  }
}

TEST_CASE("a stop string ends the answer, however it is split") {
  const reply_rules rules{.thinking = thinking_state::possible, .stop_strings = {"aab", "海!", "", "\n\nQ"}};
  CHECK(read(rules, "xaaab more") == "xa");
  CHECK(read(rules, "海海! more") == "海");
  CHECK(read(rules, "<think>aab</think>one\n\n\nQ: two") == "(aab)one\n");
  CHECK(read(rules, "nearly aa") == "nearly aa");

  reply_parser parser(reply_vocabulary(), rules);
  for (const token_id token : byte_tokens("海!")) CHECK(parser.push(token).empty());
  CHECK(parser.ended() == early_end::stop_string);
  CHECK(parser.stop_string() == "海!");
  CHECK_THROWS_AS(reply_parser(reply_vocabulary(), {.stop_strings = {std::string(1025, 'a')}}), usage_error);
}

TEST_CASE("256 equal tokens end a reply") {
  reply_parser parser(reply_vocabulary(), {});
  for (const token_id token : byte_tokens(std::string(255, 'a') + std::string(255, 'b'))) parser.push(token);
  CHECK(parser.ended() == early_end::none);
  parser.push('b');
  CHECK(parser.ended() == early_end::repetition);
}

TEST_CASE("a token id beyond the vocabulary produces no text") {
  const auto beyond = static_cast<token_id>(reply_vocabulary().size());
  CHECK(shown(read_reply(reply_rules{}, {'a', beyond, 'b'})) == "ab");
}

TEST_CASE("random markup parses the same under any tokenization, and its calls are well formed") {
  const std::vector<std::string> parts = {"<think>",
                                          "</think>",
                                          "<tool_call>",
                                          "</tool_call>",
                                          "<function=run>",
                                          "</function>",
                                          "{",
                                          "}",
                                          "[",
                                          "\"",
                                          "\n",
                                          "<parameter=note>",
                                          "`",
                                          "'",
                                          "\\",
                                          "海",
                                          "\xF0\x9F",
                                          "<",
                                          "</parameter>",
                                          "\"arguments\":",
                                          R"({"name":"run",)"};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string reply;
    for (int count = 0; count < 12; ++count) reply += parts[random() % parts.size()];
    INFO(reply);
    const reply_rules rules =
        with_tools(static_cast<call_syntax>(round % 4), static_cast<thinking_state>(round % 3));
    const auto pieces = read_reply(rules, byte_tokens(reply), round % 5 != 0);
    REQUIRE(pieces == read_reply(rules, long_tokens(reply), round % 5 != 0));
    REQUIRE(is_well_formed(pieces));
    for (std::size_t at = 1; at < pieces.size(); ++at)
      if (pieces[at].what == reply_piece::kind::call_ended)
        REQUIRE(nlohmann::json::parse(pieces[at - 1].text, nullptr, false).is_object());
  }
}

}  // namespace strata::test
