// The commands that write text: generate and chat.

#include <iostream>

#include "common/console.hpp"
#include "common/find_model.hpp"
#include "input.hpp"
#include "output.hpp"
#include "strata/chat/prompt.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"
#include "strata/runtime/sampling/sampler.hpp"
#include "strata/runtime/schedule/job_output.hpp"
#include "strata/text/detokenizer.hpp"
#include "strata/text/reply_parser.hpp"

namespace strata::app {
namespace {

namespace chat = detail::chat;

/// All of a request but its prompt, checked.
generation_request request_for(const arguments& args, const found_model& model, const tokenizer& vocabulary,
                               bool thinking_is_off) {
  generation_request request{
      .max_new_tokens = args.max_new,
      .sampling = choose_sampling(args.sampling, model.advised_sampling(), thinking_is_off)};
  if (!args.ignore_eos)
    request.stop_tokens.assign(vocabulary.stop_tokens().begin(), vocabulary.stop_tokens().end());
  const detail::sampler check(request.sampling, model.description.shape.vocabulary);
  return request;
}

chat::conversation opening_of(const arguments& args) {
  return {.messages = {{chat::role::system, args.system}},
          .thinking = args.no_thinking ? std::optional(false) : std::nullopt};
}

chat::prompt_builder prompts_for(const arguments& args, const found_model& model,
                                 const tokenizer& vocabulary) {
  return {vocabulary, model.chat_format(vocabulary, args.chat_template)};
}

chat::prompt prompt_of(const arguments& args, const found_model& model, const tokenizer& vocabulary) {
  if (args.tokens) return {parse_tokens(*args.tokens)};
  if (args.raw) return {raw_prompt(args, vocabulary)};
  chat::conversation talk = opening_of(args);
  talk.messages.push_back({chat::role::user, prompt_message(args)});
  return prompts_for(args, model, vocabulary).build(std::move(talk));
}

/// Streams a reply, or prints it whole as JSON.
generation answer(any_engine& engine, const tokenizer& vocabulary, const generation_request& request,
                  bool as_json) {
  detokenizer stream(vocabulary);
  std::string text;
  const auto emit = [&](const std::string& piece) {
    text += piece;
    if (!as_json) print(piece);
  };
  generation result = engine.generate(request, [&](token_id token) {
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
  return result;
}

/// Templates want a reply's thinking apart from its answer.
chat::message message_of(const generation& reply, detail::thinking_state thinking,
                         const tokenizer& vocabulary) {
  chat::message said{chat::role::assistant};
  const auto add = [&](const std::vector<detail::reply_piece>& pieces) {
    for (const auto& [what, text] : pieces)
      (what == detail::reply_piece::kind::thinking ? said.reasoning : said.text) += text;
  };
  detail::reply_parser parser(vocabulary, {.thinking = thinking, .max_repeats = 0});
  for (const token_id token : reply.tokens) add(parser.push(token));
  add(parser.finish(reply.finish == finish_reason::stop));
  return said;
}

/// The next line that is not empty. One that ends in a backslash goes on.
std::optional<std::string> read_turn() {
  std::string turn;
  for (std::string line; std::cerr << "> ", std::getline(std::cin, line);) {
    if (line.ends_with('\r')) line.pop_back();
    turn += detail::without_byte_order_mark(line);
    if (turn.ends_with('\\')) {
      turn.back() = '\n';
    } else if (!turn.empty()) {
      return turn;
    }
  }
  return turn.empty() ? std::nullopt : std::optional(turn);
}

}  // namespace

void run_generate(const arguments& args) {
  const found_model model = find_model(args.model, args.engine);
  const tokenizer vocabulary(model.keys());
  chat::prompt asked = prompt_of(args, model, vocabulary);
  generation_request request = request_for(args, model, vocabulary, asked.thinking_is_off);
  request.prompt = std::move(asked.tokens);
  detail::check_prompt(model.description, request.prompt);
  any_engine engine = model.load();
  answer(engine, vocabulary, request, args.json);
}

void run_chat(const arguments& args) {
  const found_model model = find_model(args.model, args.engine);
  const tokenizer vocabulary(model.keys());
  chat::prompt_builder prompts = prompts_for(args, model, vocabulary);
  request_for(args, model, vocabulary, false);  // Refuses a wrong option before the long wait.
  any_engine engine = model.load();
  note("End a line with \\ to go on. /clear forgets the conversation; /exit or Ctrl-D leaves.");

  chat::conversation talk = opening_of(args);
  for (auto turn = read_turn(); turn; turn = read_turn()) {
    const std::string_view order = detail::trimmed(*turn);
    if (order == "/exit" || order == "/quit") break;
    if (order == "/clear") {
      talk = opening_of(args);
      continue;
    }
    talk.messages.push_back({chat::role::user, *turn});
    try {
      const chat::prompt next = prompts.build(talk);
      generation_request request = request_for(args, model, vocabulary, next.thinking_is_off);
      request.prompt = next.tokens;
      request.boundaries = next.boundaries;
      const generation reply = answer(engine, vocabulary, request, args.json);
      const chat::message& said = talk.messages.emplace_back(message_of(reply, next.thinking, vocabulary));
      if (next.place && reply.finish == finish_reason::stop)
        prompts.remember(*next.place, said, reply.tokens);
    } catch (const usage_error& problem) {
      talk.messages.pop_back();
      note(problem.what());
    }
  }
}

}  // namespace strata::app
