// The commands that write text: generate and chat.

#include <iostream>

#include "common/console.hpp"
#include "common/model_setup.hpp"
#include "input.hpp"
#include "output.hpp"
#include "strata/core/fail.hpp"
#include "strata/generate/reply.hpp"
#include "strata/generate/sampler.hpp"
#include "strata/text/detokenizer.hpp"

namespace strata::app {
namespace {

/// All of a request but its prompt, checked.
generation_request request_for(const arguments& args, const found_model& model, const tokenizer& vocabulary) {
  generation_request request{.max_new_tokens = args.max_new,
                             .sampling = choose_sampling(args.sampling, model.advised_sampling())};
  if (!args.ignore_eos)
    request.stop_tokens.assign(vocabulary.stop_tokens().begin(), vocabulary.stop_tokens().end());
  const detail::sampler check(request.sampling, model.description.shape.vocabulary);
  return request;
}

std::vector<chat_message> opening_of(const arguments& args) {
  if (args.system.empty()) return {};
  return {{"system", args.system}};
}

chat_options chat_options_of(const arguments& args) {
  return {.thinking = args.no_thinking ? std::optional(false) : std::nullopt};
}

std::vector<token_id> prompt_of(const arguments& args, const found_model& model,
                                const tokenizer& vocabulary) {
  if (args.tokens) return parse_tokens(*args.tokens);
  if (args.raw) return raw_prompt(args, vocabulary);
  std::vector<chat_message> messages = opening_of(args);
  messages.push_back({"user", prompt_message(args)});
  return model.chat_format(vocabulary, args.chat_template).encode(messages, chat_options_of(args));
}

/// Streams a reply, or prints it whole as JSON, and gives its text.
std::string answer(any_engine& engine, const tokenizer& vocabulary, const generation_request& request,
                   bool as_json) {
  detokenizer stream(vocabulary);
  std::string text;
  const auto emit = [&](const std::string& piece) {
    text += piece;
    if (!as_json) print(piece);
  };
  const generation result = engine.generate(request, [&](token_id token) {
    if (static_cast<std::size_t>(token) < vocabulary.size())
      emit(stream.push(token));  // A head may be padded.
    return true;
  });
  emit(stream.finish());

  const generation_timings& t = result.timings;
  if (as_json) {
    print_json({{"text", text},
                {"tokens", result.tokens},
                {"finish", result.finish == finish_reason::stop ? "stop" : "length"},
                {"seed", request.sampling.seed},
                {"timings", json_of(t)},
                {"experts", json_of(result.counters)}});
  } else {
    print("\n");
    note(fmt::format("Read {} tokens at {:.0f} a second; wrote {} at {:.1f} a second.", t.prompt_tokens,
                     per_second(t.prompt_tokens, t.prompt_seconds), result.tokens.size(),
                     per_second(t.decoded_tokens, t.decode_seconds)));
  }
  return text;
}

/// Templates want a reply's thinking apart from its answer.
chat_message assistant_message(const std::string& text) {
  constexpr std::string_view open = "<think>";
  constexpr std::string_view close = "</think>";
  const std::size_t end = text.find(close);
  if (end == std::string::npos) return {"assistant", text};
  const std::size_t begin = text.starts_with(open) ? open.size() : 0;
  return {"assistant", text.substr(end + close.size()), text.substr(begin, end - begin)};
}

/// The next line that is not empty. One that ends in a backslash goes on.
std::optional<std::string> read_turn() {
  std::string turn;
  for (std::string line; std::cerr << "> ", std::getline(std::cin, line);) {
    if (line.ends_with('\r')) line.pop_back();
    turn += line;
    if (turn.ends_with('\\')) {
      turn.back() = '\n';
    } else if (!turn.empty()) {
      return turn;
    }
  }
  return std::nullopt;
}

}  // namespace

void run_generate(const arguments& args) {
  const found_model model(args.model, args.engine);
  const tokenizer vocabulary(model.keys());
  generation_request request = request_for(args, model, vocabulary);
  request.prompt = prompt_of(args, model, vocabulary);
  detail::check_prompt(model.description, request.prompt, 1);
  any_engine engine = model.load();
  answer(engine, vocabulary, request, args.json);
}

void run_chat(const arguments& args) {
  const found_model model(args.model, args.engine);
  const tokenizer vocabulary(model.keys());
  const chat_template format = model.chat_format(vocabulary, args.chat_template);
  generation_request request = request_for(args, model, vocabulary);
  any_engine engine = model.load();
  note("End a line with \\ to go on. /clear forgets the conversation; /exit or Ctrl-D leaves.");

  std::vector<chat_message> messages = opening_of(args);
  for (auto turn = read_turn(); turn && *turn != "/exit"; turn = read_turn()) {
    if (*turn == "/clear") {
      messages = opening_of(args);
      continue;
    }
    messages.push_back({"user", *turn});
    try {
      request.prompt = format.encode(messages, chat_options_of(args));
      messages.push_back(assistant_message(answer(engine, vocabulary, request, args.json)));
    } catch (const usage_error& problem) {
      messages.pop_back();
      note(problem.what());
    }
  }
}

}  // namespace strata::app
