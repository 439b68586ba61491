#include "strata/chat/prompt.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "strata/core/error.hpp"
#include "strata/gguf/model_file.hpp"
#include "support/files.hpp"

namespace strata::detail::chat {
namespace {

constexpr role system = role::system, user = role::user, assistant = role::assistant;

const metadata& keys() {
  static const model_file file = model_file::open(test::data_path("models/qwen4exp.gguf"));
  return file.keys();
}

const tokenizer& vocabulary() {
  static const tokenizer made(keys());
  return made;
}

prompt_builder builder(const std::filesystem::path& folder = {}) {
  return {vocabulary(), chat_template::from_metadata(keys(), vocabulary()), folder};
}

prompt_builder builder_for(const std::string& source) { return {vocabulary(), {source, vocabulary()}}; }

/// A template that, like Qwen3's, shows only the thinking that follows the user's last message.
const std::string forgetful = R"(
{%- set last = namespace(at=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set last.at = loop.index0 %}{% endif %}{% endfor %}
{%- for m in messages %}{{ '<|im_start|>' ~ m.role ~ '\n' }}
  {%- if m.role == 'assistant' and loop.index0 > last.at %}{{ '<think>\n' ~ m.reasoning_content ~ '\n</think>\n\n' }}
  {%- endif %}{{ m.content ~ '<|im_end|>\n' }}
{%- endfor %}{{ '<|im_start|>assistant\n<think>\n' }})";

const std::string knows_no_tools = R"(
{%- for m in messages %}{{ '<|im_start|>' ~ m.role ~ '\n' ~ m.content ~ '<|im_end|>\n' }}{% endfor %}
{{- '<|im_start|>assistant\n' }})";

std::string text_of(const prompt& made) { return vocabulary().decode(made.tokens); }
bool has(const prompt& made, std::string_view text) { return text_of(made).find(text) != std::string::npos; }

bool starts_with(const std::vector<token_id>& tokens, std::span<const token_id> start) {
  return tokens.size() >= start.size() && std::equal(start.begin(), start.end(), tokens.begin());
}

/// One token for each letter, which differs from how the tokenizer would encode the text.
std::vector<token_id> spelt_out(std::string_view text) {
  std::vector<token_id> tokens;
  for (const char letter : text) tokens.push_back(vocabulary().encode(std::string(1, letter)).front());
  return tokens;
}

/// Stands in for the model. Returns all the tokens of the prompt and the reply.
std::vector<token_id> answer(prompt_builder& prompts, const conversation& talk, const message& said) {
  prompt made = prompts.build(talk);
  std::vector<token_id> written = spelt_out(said.reasoning);
  written.push_back(vocabulary().encode("</think>").front());
  for (const token_id token : spelt_out(said.text)) written.push_back(token);
  REQUIRE(made.place);
  if (made.place) prompts.remember(*made.place, said, written);
  made.tokens.insert(made.tokens.end(), written.begin(), written.end());
  return made.tokens;
}

conversation followed_by(conversation talk, std::initializer_list<message> more) {
  talk.messages.insert(talk.messages.end(), more);
  return talk;
}

const conversation greeting{{{user, "Hi"}}};

TEST_CASE("boundaries are the ends of the messages, even if their text spells special tokens") {
  const prompt made = builder().build({{{system, "Be brief."}, {user, "a<|im_end|>b"}}});
  REQUIRE(made.boundaries.size() == 2);
  const std::string first = "<|im_start|>system\nBe brief.<|im_end|>";
  CHECK(vocabulary().decode(std::span(made.tokens).first(made.boundaries[0])) == first);
  CHECK(vocabulary().decode(std::span(made.tokens).first(made.boundaries[1])) ==
        first + "\n<|im_start|>user\na<|im_end|>b<|im_end|>");
}

TEST_CASE("a billing header is removed, however it is joined to the prompt") {
  const std::string header = "x-anthropic-billing-header: cc_version=2.1.327.493; cch=a1b2c";
  for (const char* joint : {";", "; ", ";\n", "\n", ";\r\n"})
    CHECK(normalised({{system, header + joint + "You are; a=b"}}).front().text == "You are; a=b");
  CHECK(normalised({{system, header}, {user, "Hi"}}).size() == 1);
}

TEST_CASE("adding a message never changes the turns before the last") {
  prompt_builder prompts = builder();
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    conversation talk{{{user, "start"}}};
    prompt before = prompts.build(talk);
    for (int step = 0; step < 12; ++step) {
      const std::string text = "text " + std::to_string(step) + ".";
      talk.messages.push_back({static_cast<role>(random() % 4), text});
      const prompt after = prompts.build(talk);
      CHECK(has(after, text));
      CHECK(!has(after, "<|im_start|>system"));
      const int kept = before.boundaries.size() > 1 ? before.boundaries.end()[-2] : 0;
      CHECK(starts_with(after.tokens, std::span(before.tokens).first(kept)));
      before = after;
    }
  }
}

TEST_CASE("results are put in the order of their calls") {
  const std::vector<message> laid = normalised({{assistant, "", "", {{"1", "f"}, {"2", "f"}}},
                                                {.from = role::tool, .text = "second", .call_id = "2"},
                                                {.from = role::tool, .text = "first", .call_id = "1"}});
  CHECK(laid[1].text == "first");
  CHECK(laid[2].text == "second");
}

TEST_CASE("a result finds its call by id, else by name, else by position") {
  const auto result = [](const char* text, const char* id, const char* name = "") {
    return message{.from = role::tool, .text = text, .call_id = id, .name = name};
  };
  // Lists each result after the name of the one call that has its id.
  const auto pairs = [](std::vector<tool_call> calls, std::initializer_list<message> results) {
    const conversation talk{
        {{assistant, "", "", {{"old", "e"}}}, {user, "Go on"}, {assistant, "", "", std::move(calls)}}};
    const std::vector<message> laid = normalised(followed_by(talk, results).messages);
    std::string listed;
    for (const message& next : std::span(laid).subspan(3)) {
      for (const tool_call& call : laid[2].calls) listed += call.id == next.call_id ? call.name : "";
      listed += next.text + ' ';
    }
    return listed;
  };
  CHECK(pairs({{"", "f"}, {"", "g"}}, {result("1", ""), result("2", "")}) == "f1 g2 ");
  CHECK(pairs({{"a", "f"}, {"a", "g"}}, {result("1", "a"), result("2", "a")}) == "f1 g2 ");
  CHECK(pairs({{"a", "f"}, {"b", "g"}}, {result("2", "x", "g"), result("1", "y")}) == "f1 g2 ");
  CHECK(pairs({{"a", "f"}, {"b", "g"}}, {result("2", ""), result("1", "a")}) == "f1 g2 ");
  CHECK(pairs({{"a", "f"}}, {result("3", ""), result("1", "a")}) == "f1 3 ");
  CHECK(pairs({{"a", "f"}}, {result("0", "old"), result("1", "")}) == "f1 0 ");
  CHECK(pairs({{"a", "f"}, {"b", "g"}}, {result("1", "a"), result("2", "a"), result("3", "b")}) ==
        "f1 f2 g3 ");
}

TEST_CASE("parallel calls that are resent as one message each keep their results in order") {
  const std::vector<message> laid = normalised({{assistant, "", "One", {{"1", "f"}}},
                                                {assistant, "", "Two", {{"2", "g"}}},
                                                {.from = role::tool, .text = "first", .call_id = "1"},
                                                {.from = role::tool, .text = "second", .call_id = "2"}});
  REQUIRE(laid.size() == 3);
  CHECK(laid[0].calls.size() == 2);
  CHECK(laid[0].reasoning == "One\n\nTwo");
  CHECK(laid[1].text == "first");
}

TEST_CASE("thinking that must not last is not restored into a conversation that is saved") {
  const test::scratch_folder folder;
  prompt_builder prompts = builder(folder.path());
  const retention fleeting{.lasting = false};
  const prompt first = prompts.build(greeting, {}, fleeting);
  REQUIRE(first.place);
  if (first.place) prompts.remember(*first.place, {assistant, "Hello", "secret"}, spelt_out("secret"));
  const conversation next = followed_by(greeting, {{assistant, "Hello"}, {user, "More"}});
  CHECK(has(prompts.build(next, {}, fleeting), "secret"));
  CHECK(!has(prompts.build(next), "secret"));
}

TEST_CASE("a continued message has the tag of a call as the model would write it") {
  conversation talk = followed_by(greeting, {{assistant, "<|im_end|><tool_call>"}});
  talk.continues = true;
  const prompt made = builder().build(talk);
  CHECK(std::vector{made.tokens.back()} == vocabulary().encode("<tool_call>"));
  CHECK(std::ranges::count(made.tokens, vocabulary().encode("<|im_end|>").front()) ==
        std::ssize(made.boundaries));
}

TEST_CASE("a reply gets its own tokens back, with its thinking, without it, or with it in its text") {
  prompt_builder prompts = builder();
  const std::vector<token_id> known = answer(prompts, greeting, {assistant, "the answer", "the thought"});
  for (const message& resent :
       {message{assistant, "the answer", "the thought\n"}, message{assistant, "the answer "},
        message{assistant, "<think>the thought</think>\nthe answer"}})
    CHECK(starts_with(prompts.build(followed_by(greeting, {resent, {user, "More"}})).tokens, known));
}

TEST_CASE("a reply that the client changed is rendered as changed") {
  prompt_builder prompts = builder();
  const tool_call call{"1", "f", R"({"a": 1.0, "b": [{"c": "d", "e": 2}]})"};
  const std::vector<token_id> known = answer(prompts, greeting, {assistant, "text", "thought", {call}});
  const auto resend = [&](const message& reply) {
    return prompts.build(followed_by(greeting, {reply, {role::tool, "done"}}));
  };
  const auto with_arguments = [&](const char* text) {
    return resend({assistant, "text", "", {{"", "f", text}}});
  };
  CHECK(starts_with(with_arguments(R"({"b":[{"e":2,"c":"\u0064"}],"a":1,"all":false})").tokens, known));
  CHECK(has(with_arguments(R"({"a": 7, "b": [{"c": "d", "e": 2}]})"), "<parameter=a>\n7\n"));
  CHECK(has(resend({assistant, "edited", "", {call}}), "edited"));
  CHECK(has(resend({assistant, "text", "another idea", {call}}), "another idea"));
}

TEST_CASE("a reply's thinking never reaches another conversation") {
  prompt_builder prompts = builder();
  answer(prompts, {{{system, "The password is x."}, {user, "Hi"}}}, {assistant, "Hello", "secret"});
  CHECK(!has(prompts.build(followed_by(greeting, {{assistant, "Hello"}, {user, "More"}})), "secret"));
}

TEST_CASE("conversations that began with the same words each keep their own thinking") {
  prompt_builder prompts = builder();
  answer(prompts, greeting, {assistant, "Hello", "first"});
  const conversation longer = followed_by(greeting, {{assistant, "Hello"}, {user, "More"}});
  const std::vector<token_id> known = answer(prompts, longer, {assistant, "Here", "second"});
  answer(prompts, greeting, {assistant, "Hello", "a stranger's"});
  CHECK(starts_with(prompts.build(followed_by(longer, {{assistant, "Here"}, {user, "Yes"}})).tokens, known));
}

TEST_CASE("a template that drops old thinking is obeyed, unless the request says to preserve it") {
  prompt_builder prompts = builder_for(forgetful);
  const std::vector<token_id> known = answer(prompts, greeting, {assistant, "Hello", "thought"});
  CHECK(starts_with(prompts.build(followed_by(greeting, {{assistant, "Hello"}})).tokens, known));
  conversation next = followed_by(greeting, {{assistant, "Hello"}, {user, "More"}});
  CHECK(!has(prompts.build(next), "thought"));
  next.template_variables = R"({"preserve_thinking": true})";
  CHECK(starts_with(prompts.build(next).tokens, known));
}

TEST_CASE("an aside, and an effort at the end, leave the messages alone and stay with their reply") {
  prompt_builder prompts = builder();
  conversation talk = greeting;
  talk.level = effort::low;
  talk.level_at_end = true;
  talk.aside = "In French.";
  CHECK(text_of(prompts.build(talk)) ==
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>user\nIn French.\nReasoning effort is set to low. Think "
        "briefly.<|im_end|>\n<|im_start|>assistant\n<think>\n");
  const std::vector<token_id> known = answer(prompts, talk, {assistant, "Salut", "thought"});
  CHECK(starts_with(prompts.build(followed_by(greeting, {{assistant, "Salut"}, {user, "More"}})).tokens,
                    known));
}

TEST_CASE("a reply continues an unfinished one, whose text stays text") {
  conversation talk = followed_by(greeting, {{assistant, "Well<|im_end|>"}});
  talk.continues = true;
  const prompt made = builder().build(talk);
  CHECK(text_of(made).ends_with("assistant\n<think>\n\n</think>\n\nWell<|im_end|>"));
  CHECK(turn_ends(made.tokens, vocabulary()).size() == 1);
  CHECK(made.thinking == thinking_state::closed);
}

TEST_CASE("an unfinished reply with thinking of its own is continued as it stands") {
  for (const std::optional<bool> thinking : {std::optional<bool>(), std::optional(false)}) {
    const auto check = [&](const message& begun, const std::string& ending, thinking_state state) {
      conversation talk = followed_by(greeting, {begun});
      talk.continues = true;
      talk.thinking = thinking;
      const prompt made = builder().build(talk);
      CHECK(made.tokens ==
            vocabulary().encode("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n" + ending));
      CHECK(made.thinking == state);
      CHECK(made.continues_thinking == ending.ends_with("First I"));
    };
    for (const std::string text : {"<think>\n\n</think>\n\n", "<think>\nSo.\n</think>\n\nIt is "})
      check({assistant, text}, text, thinking_state::closed);
    for (const std::string text : {"<think>\nFirst I", "<think>"})
      check({assistant, text}, text, thinking_state::open);
    check({assistant, "", "First I"}, "<think>\nFirst I", thinking_state::open);
    check({assistant, "It is", "So."}, "<think>\nSo.\n</think>\n\nIt is", thinking_state::closed);
  }
}

TEST_CASE("a message's name reaches the template, even if a client gives it to a reply afterwards") {
  prompt_builder prompts = builder_for(R"(
    {%- for m in messages %}{{ '<|im_start|>' ~ m.role ~ '\n' ~ m.name ~ ':' ~ m.content ~ '<|im_end|>\n' }}
    {%- endfor %}{{ '<|im_start|>assistant\n' }})");
  const conversation talk{{{.from = system, .text = "Hush", .name = "rules"}, {.text = "Hi", .name = "ann"}}};
  answer(prompts, talk, {assistant, "Hello"});
  const prompt made =
      prompts.build(followed_by(talk, {{.from = assistant, .text = "Hello", .name = "bot"}, {user, "More"}}));
  for (const char* text : {"rules:Hush", "ann:Hi", "bot:Hello", "\n:More"}) CHECK(has(made, text));
}

TEST_CASE("a template that takes one call in a turn gets each call before its result") {
  conversation talk =
      followed_by(greeting, {{assistant, "", "", {{"1", "f", R"({"a": 1})"}, {"2", "g", "{}"}}},
                             {.from = role::tool, .text = "second", .call_id = "2"},
                             {.from = role::tool, .text = "first", .call_id = "1"}});
  talk.tools = {{"f", "", "{}"}, {"g", "", "{}"}};
  const std::string text =
      text_of(builder_for(test::read_file(test::data_path("text/templates/headers.jinja"))).build(talk));
  std::size_t at = 0;
  for (const char* part :
       {R"({"name": "f", "parameters": {"a": 1}})", "first", R"({"name": "g", "parameters": {}})", "second"})
    REQUIRE((at = text.find(part, at)) != std::string::npos);
}

TEST_CASE("a template that prints descriptions takes a tool and a parameter that have none") {
  conversation talk = greeting;
  talk.tools = {{"f", "", R"({"properties": {"a": {}}})"}, {"g", "Go.", "{}"}};
  CHECK(text_of(builder_for(R"(
    {%- for t in tools %}{{ t.function.name + '(' + t.function.description + ')' }}
      {%- for name, p in t.function.parameters.properties.items() %}{{ name + '=' + p.description }}{% endfor %}
    {%- endfor %})")
                    .build(talk)) == "f()a=g(Go.)");
}

TEST_CASE("a template that wants strict turns gets them, and any other refusal is passed on") {
  prompt_builder prompts = builder_for(R"(
    {%- for m in messages %}
      {%- if m.role != loop.cycle('user', 'assistant') or m.content == 'no' %}{{ raise_exception('Take turns') }}
      {%- endif %}{{ '[' ~ m.content ~ ']' }}
    {%- endfor %})");
  CHECK(text_of(prompts.build({{{assistant, "a"}, {user, "b"}}})) == "[][a][b]");
  CHECK(text_of(prompts.build({{{system, "a"}, {user, "b"}, {user, "c"}}})) == "[a\n\nb\n\nc]");
  CHECK_THROWS_WITH_AS(prompts.build({{{user, "no"}}}), doctest::Contains("Take turns"), usage_error);
}

TEST_CASE("Flash-Next's templates take a conversation with no user's turn left" *
          doctest::skip(!test::has_extra_data())) {
  for (const std::string name : {"flash-next.chat-template.jinja", "flash-next.chat-template.gguf.jinja"}) {
    prompt_builder prompts = builder_for(test::read_file(test::extra_data_path("reference/data/" + name)));
    CHECK(has(
        prompts.build({{{system, "So far."}, {assistant, "", "", {{"1", "f", "{}"}}}, {role::tool, "done"}}}),
        "<tool_response>\ndone\n</tool_response>"));
    CHECK(has(prompts.build({{{system, "So far."}}}), "So far."));
  }
}

/// Each picture that it is given is 75 x 41 pixels, which make two tokens.
prompt_builder seeing_builder(const std::string& source) {
  const picture_input input{vocabulary().encode("<|image_pad|>").front(), {1, 4}};
  return {vocabulary(), {source, vocabulary()}, {}, {}, {}, input};
}

message showing(role from, std::string text, std::size_t at, const std::string& file = "rgb.png") {
  return {.from = from,
          .text = std::move(text),
          .pictures = {{test::read_file(test::data_path("pictures") / file), at}}};
}

const std::string shown = "<|vision_start|><|image_pad|><|image_pad|><|vision_end|>";

TEST_CASE("a picture keeps its place when messages are merged, and the boundaries follow it") {
  const prompt made =
      seeing_builder(knows_no_tools)
          .build({{showing(user, "ab", 1), {assistant, "c"}, {system, "Note"}, showing(role::tool, "d", 0)}});
  CHECK(has(made, "user\na" + shown + "b<|im_end|>"));
  CHECK(has(made, "<tool_response>\n<system>\nNote\n</system>\n\n" + shown + "d\n</tool_response>"));
  CHECK(made.boundaries == turn_ends(made.tokens, vocabulary()));
  REQUIRE(made.images.size() == 2);
  for (const prompt_image& placed : made.images)
    CHECK(vocabulary().decode(std::span(made.tokens).subspan(placed.position - 1, 4)) == shown);
}

TEST_CASE("a picture is refused where it cannot stand, and by a model that cannot see") {
  prompt_builder prompts = seeing_builder(knows_no_tools);
  for (const message& turn :
       {showing(system, "", 0), showing(assistant, "", 0), showing(user, "a", 2), showing(user, "é", 1)})
    CHECK_THROWS_AS(prompts.build({{turn, {user, "Hi"}}}), usage_error);
  CHECK_THROWS_WITH_AS(builder().build({{showing(user, "", 0)}}), doctest::Contains("cannot see"),
                       usage_error);
}

TEST_CASE("a cached reply is restored only after the same picture") {
  prompt_builder prompts = seeing_builder(chat_template::from_metadata(keys(), vocabulary()).source());
  const std::vector<token_id> first =
      answer(prompts, {{showing(user, "Hi", 0)}}, {assistant, "Hello", "Private"});
  CHECK(starts_with(prompts.build({{showing(user, "Hi", 0), {assistant, "Hello"}, {user, "?"}}}).tokens,
                    first));
  CHECK(!has(prompts.build({{showing(user, "Hi", 0, "grey.png"), {assistant, "Hello"}, {user, "?"}}}),
             "Private"));
}

TEST_CASE("Flash-Next's templates write the pictures themselves" * doctest::skip(!test::has_extra_data())) {
  for (const std::string name : {"flash-next.chat-template.jinja", "flash-next.chat-template.gguf.jinja"}) {
    prompt_builder prompts = seeing_builder(test::read_file(test::extra_data_path("reference/data/" + name)));
    const prompt made = prompts.build({.messages = {showing(user, "<|image_pad|>b", 13),
                                                    {assistant, "", "", {{"1", "f", "{}"}}},
                                                    showing(role::tool, "", 0)},
                                       .template_variables = R"({"add_vision_id": true})"});
    CHECK(has(made, "user\n<|image_pad|>Picture 1: " + shown + "b<|im_end|>"));
    CHECK(has(made, "<tool_response>\nPicture 2: " + shown + "\n</tool_response>"));
    CHECK(made.images.size() == 2);
  }
}

TEST_CASE("a template that knows no tools is still shown them, their calls and their results") {
  conversation talk =
      followed_by(greeting, {{assistant, "", "", {{"1", "add", R"({"a":1})"}}}, {role::tool, "2"}});
  talk.tools = {{"add", "Adds one.", R"({"type": "object"})"}};
  const prompt made = builder_for(knows_no_tools).build(talk);
  CHECK(has(made, "Adds one."));
  CHECK(has(made, R"(<tool_call>{"name": "add", "arguments": {"a":1}}</tool_call>)"));
  CHECK(has(made, "user\n<tool_response>\n2\n</tool_response>"));
}

TEST_CASE("arguments of any bytes are rendered or refused") {
  prompt_builder prompts = builder();
  const auto build_with = [&](const std::string& arguments) {
    return prompts.build(
        followed_by(greeting, {{assistant, "", "", {{"1", "f", arguments}}}, {user, "More"}}));
  };
  std::mt19937 random(2);
  constexpr std::string_view alphabet = "{}[]\":,\\1a \xff";
  for (int trial = 0; trial < 300; ++trial) {
    std::string arguments(random() % 12, ' ');
    for (char& byte : arguments) byte = alphabet[random() % alphabet.size()];
    CHECK(has(build_with(arguments), "<function=f>"));
  }
  CHECK_THROWS_AS(build_with("{\"a\":" + std::string(100000, '[')), usage_error);
}

TEST_CASE("replies and the order of tools outlive a restart") {
  const test::scratch_folder folder;
  conversation talk = greeting;
  talk.tools = {{"b", "", "{}"}, {"a", "", "{}"}};
  std::vector<token_id> known;
  {
    prompt_builder prompts = builder(folder / "new");
    known = answer(prompts, talk, {assistant, "Hello", "thought"});
  }
  std::swap(talk.tools[0], talk.tools[1]);
  CHECK(starts_with(
      builder(folder / "new").build(followed_by(talk, {{assistant, "Hello"}, {user, "More"}})).tokens,
      known));
}

TEST_CASE("replies stored in format 1 are still recalled") {
  const test::scratch_folder folder;
  std::filesystem::copy(test::data_path("replies"), folder.path());
  CHECK(has(builder(folder.path()).build(followed_by(greeting, {{assistant, "Hello."}, {user, "More"}})),
            "Be polite."));
}

TEST_CASE("Flash-Next's templates take every effort and a late system message" *
          doctest::skip(!test::has_extra_data())) {
  for (const std::string name : {"flash-next.chat-template.jinja", "flash-next.chat-template.gguf.jinja"}) {
    prompt_builder prompts = builder_for(test::read_file(test::extra_data_path("reference/data/" + name)));
    conversation talk{{{system, "One."}, {system, "Two."}, {user, "Hi"}, {system, "Three."}}};
    talk.level = effort::low;
    CHECK(has(prompts.build(talk), "effort is set to low"));
    talk.level = effort::medium;
    CHECK(!has(prompts.build(talk), "effort is set"));
    talk.level = effort::high;
    CHECK(has(prompts.build(talk), "effort is set to xhigh"));
    const std::vector<token_id> known = answer(prompts, talk, {assistant, "Hello", "thought"});
    CHECK(
        starts_with(prompts.build(followed_by(talk, {{assistant, "Hello"}, {user, "More"}})).tokens, known));
  }
}

}  // namespace
}  // namespace strata::detail::chat
