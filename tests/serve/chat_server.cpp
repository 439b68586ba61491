// The public serving API, on a tiny model with random weights.

#include "strata/serve/chat_server.hpp"

#include <doctest/doctest.h>

#include <mutex>
#include <nlohmann/json.hpp>

#include "strata/picture/read.hpp"
#include "strata/strata.hpp"
#include "support/files.hpp"
#include "support/latch.hpp"

namespace strata {
namespace {

const engine_options small_engine{.device = device_kind::cpu, .batch = 4, .threads = 1, .max_context = 2048};

std::string tiny_model() { return test::data_path("models/qwen4exp.gguf").string(); }

chat_request question(std::string text, int max_tokens) {
  return {.messages = {{chat::role::user, std::move(text)}},
          .max_tokens = max_tokens,
          .temperature = 0,
          .extra_fields = R"({"reasoning_effort": "none", "ignore_eos": true, "repeat_stop_tokens": 0})"};
}

TEST_CASE("a message's picture gets the reply that the engine gives to its pixels, and is encoded once") {
  const test::scratch_folder folder;
  test::write_file(folder / "plain.jinja", "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}:");
  engine_options options = small_engine;
  options.mmproj_file = test::data_path("vision/mmproj-qwen4exp.gguf");
  chat_server server(tiny_model(), {.engine = options, .chat_template = (folder / "plain.jinja").string()});
  const std::string file = test::read_file(test::data_path("vision/qwen4exp-exif.jpg"));
  chat_request request = question("See this", 12);
  request.messages[0].pictures = {{file, 3}};
  const chat_reply reply = server.submit(request).get();
  CHECK(reply.timings.encoded_images == 1);
  CHECK(server.submit(request).get().timings.encoded_images == 0);

  const model_text text(tiny_model());
  const tokenizer& vocabulary = text.vocabulary();
  generation_request wanted{
      .prompt = vocabulary.encode("See<|vision_start|><|image_pad|><|vision_end|> this<|im_end|>:"),
      .max_new_tokens = 12};
  const std::vector pictures{std::make_shared<const image>(read_picture(file, {8, 24}))};
  wanted.images = place_pictures(wanted.prompt, vocabulary.encode("<|image_pad|>").front(), pictures);
  CHECK(reply.message.text == vocabulary.decode(open_engine(tiny_model(), options).generate(wanted).tokens));

  request.messages[0].pictures[0].file.resize(100);
  CHECK_THROWS_AS(server.submit(request), usage_error);
}

TEST_CASE("requests from several threads get the text that the engine generates for each alone") {
  const test::scratch_folder folder;
  test::write_file(folder / "plain.jinja", "{% for message in messages %}{{ message.content }}{% endfor %}");
  chat_server server(tiny_model(),
                     {.engine = small_engine, .chat_template = (folder / "plain.jinja").string()});

  constexpr int length = 12;
  const std::vector<std::string> prompts{"Hello", "One, two, three", "Why is the sky blue?",
                                         "a",     "The end",         "b b"};
  std::vector<std::string> streamed(prompts.size());
  std::vector<std::future<chat_reply>> replies;
  replies.reserve(prompts.size());
  for (std::size_t i = 0; i < prompts.size(); ++i)
    replies.push_back(std::async(std::launch::async, [&, i] {
      chat_request request = question(prompts[i], length);
      request.on_text = [&, i](std::string_view piece) { streamed[i] += piece; };
      return server.submit(request).get();
    }));

  const model_text text(tiny_model());
  any_engine alone = open_engine(tiny_model(), small_engine);
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    detokenizer letters(text.vocabulary());
    std::string expected;
    for (const token_id token :
         alone.generate({.prompt = text.vocabulary().encode(prompts[i]), .max_new_tokens = length}).tokens)
      expected += letters.push(token);
    expected += letters.finish();
    const chat_reply reply = replies[i].get();
    CHECK(reply.message.from == chat::role::assistant);
    CHECK(reply.message.text == expected);
    CHECK(streamed[i] == expected);
    CHECK(reply.tokens == length);
    CHECK(reply.finish == finish_reason::length);
  }
}

TEST_CASE("a tool call comes back parsed, and the turn with its result reuses the prefix cache") {
  chat_server server(tiny_model(), {.engine = small_engine});
  chat_request request{
      .messages = {{chat::role::user, "Lights, please."}},
      .tools =
          {{"light", "Switches the light",
            R"({"type": "object", "properties": {"on": {"const": true}}, "required": ["on"], "additionalProperties": false})"}},
      .max_tokens = 400,
      .temperature = 0,
      .extra_fields =
          R"({"reasoning_effort": "none", "tool_choice": "required", "parallel_tool_calls": false})"};
  const chat_reply first = server.submit(request).get();
  REQUIRE(first.message.calls.size() == 1);
  const chat::tool_call& call = first.message.calls.front();
  CHECK(first.finish == finish_reason::stop);
  CHECK(call.name == "light");
  CHECK(nlohmann::json::parse(call.arguments).dump() == R"({"on":true})");
  CHECK_FALSE(call.id.empty());

  request.messages.push_back(first.message);
  request.messages.push_back({.from = chat::role::tool, .text = "Done", .call_id = call.id});
  request.max_tokens = 1;
  request.extra_fields = R"({"reasoning_effort": "none"})";
  CHECK(server.submit(request).get().timings.reused_tokens >= first.timings.prompt_tokens + first.tokens - 1);
}

TEST_CASE("thinking is streamed and returned apart from the answer") {
  chat_server server(tiny_model(), {.engine = small_engine});
  std::string thinking;
  chat_request request = question("Hello", 200);
  request.extra_fields = R"({"reasoning_effort": "high", "reasoning_budget_tokens": 8, "ignore_eos": true})";
  request.on_reasoning = [&](std::string_view piece) { thinking += piece; };
  const chat_reply reply = server.submit(request).get();
  CHECK_FALSE(thinking.empty());
  CHECK(reply.message.reasoning == thinking);
}

TEST_CASE("cancelling a request, or throwing from its callback, ends no other") {
  chat_server server(tiny_model(), {.engine = small_engine});
  std::stop_source cancel;
  std::string streamed;
  chat_request cancelled = question("Hello", 1500), failing = cancelled;
  cancelled.on_text = [&](std::string_view piece) {
    streamed += piece;
    cancel.request_stop();
  };
  failing.on_text = [](std::string_view /*piece*/) { throw error("the pipe broke"); };
  auto first = server.submit(cancelled, cancel.get_token()), second = server.submit(failing),
       third = server.submit(question("Hello", 20));

  const chat_reply partial = first.get();
  CHECK(partial.finish == finish_reason::cancelled);
  CHECK_FALSE(streamed.empty());
  CHECK(partial.message.text == streamed);
  CHECK_THROWS_WITH_AS(second.get(), "the pipe broke", error);
  CHECK(third.get().tokens == 20);
  CHECK(server.submit(question("Hello", 1500), cancel.get_token()).get().finish == finish_reason::cancelled);
}

TEST_CASE("a full queue refuses a request, and destroying the server fails those that are unfinished") {
  engine_options one_slot = small_engine;
  one_slot.batch = 1;
  one_slot.max_context = 32768;
  strata::test::latch refused(1);
  std::future<chat_reply> unfinished;
  {
    chat_server server(tiny_model(), {.engine = one_slot, .max_queue = 0});
    chat_request held = question("Hello", 0);
    held.on_text = [&](std::string_view /*piece*/) { refused.wait(); };
    unfinished = server.submit(held);
    CHECK_THROWS_WITH_AS(server.submit(question("Hello", 1)),
                         "the queue is full; try again shortly, or raise max_queue", error);
    refused.count_down();
  }
  CHECK_THROWS_WITH_AS(unfinished.get(), doctest::Contains("stopping"), error);
}

TEST_CASE("a callback may take a lock that the caller holds while it submits") {
  chat_server server(tiny_model(), {.engine = small_engine});
  std::mutex shared;
  chat_request request = question("Hello", 4);
  request.on_text = [&](std::string_view /*piece*/) { const std::lock_guard lock(shared); };
  for (int trial = 0; trial < 200; ++trial) {
    std::unique_lock lock(shared);
    std::future<chat_reply> reply = server.submit(request);
    lock.unlock();
    REQUIRE(reply.get().tokens == 4);
  }
}

TEST_CASE("bad requests are refused when they are submitted") {
  CHECK_THROWS_AS(chat_server(test::data_path("models/missing.gguf").string()), error);
  chat_server server(tiny_model(), {.engine = small_engine});
  const auto refuses = [&](const chat_request& request, const char* reason) {
    CHECK_THROWS_WITH_AS(server.submit(request), doctest::Contains(reason), usage_error);
  };
  const std::vector<chat::message> hello{{chat::role::user, "Hello"}};
  refuses(question(std::string(20'000, '\x01'), 1), "raise max_context");
  refuses({.messages = hello, .tools = {{"<b>"}}}, "tools[0].function.name");
  refuses({.messages = hello, .tools = {{"light", "", "[]"}}}, "the schema of the tool light");
  refuses({.messages = hello, .temperature = -1}, "temperature");
  refuses({.messages = hello, .extra_fields = "{"}, "extra_fields");
  CHECK(server.submit(question("Not UTF-8: \xFF", 1)).get().tokens == 1);
}

}  // namespace
}  // namespace strata
