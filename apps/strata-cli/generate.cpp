// generate and chat: the two commands that generate text.

#include <iostream>

#include "common/console.hpp"
#include "common/find_model.hpp"
#include "output.hpp"
#include "request_flags.hpp"
#include "strata/bench/timing.hpp"
#include "strata/chat/prompt.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"
#include "strata/runtime/sampling/sampler.hpp"
#include "strata/runtime/schedule/job_output.hpp"
#include "strata/runtime/schedule/scheduler.hpp"
#include "strata/serve/thinking.hpp"
#include "strata/text/detokenizer.hpp"
#include "strata/text/reply_constraint.hpp"
#include "strata/text/reply_parser.hpp"
#include "terminal.hpp"

namespace strata::app {
namespace {

namespace chat = detail::chat;

int longest_reply(const arguments& args) {
  constexpr int no_limit = std::numeric_limits<int>::max();
  const std::int64_t usual = args.defaults["max_tokens"].integer().value_or(0);
  return args.max_new.value_or(usual > 0 && usual < no_limit ? static_cast<int>(usual) : no_limit);
}

/// Builds a request without its prompt. Throws `usage_error` for a bad sampling option.
generation_request request_for(const arguments& args, const found_model& model, const tokenizer& vocabulary,
                               bool thinking_is_off) {
  generation_request request{
      .max_new_tokens = longest_reply(args),
      .sampling = choose_sampling(args.sampling, model.advised_sampling(), vocabulary, thinking_is_off)};
  if (!args.ignore_eos)
    request.stop_tokens.assign(vocabulary.stop_tokens().begin(), vocabulary.stop_tokens().end());
  const detail::sampler check(request.sampling, model.description.shape.vocabulary);
  return request;
}

/// A conversation with only the system message, and the rules for its replies' thinking.
struct chat_opening {
  explicit chat_opening(const arguments& args) : talk{{{chat::role::system, args.system}}} {
    detail::serve::set_up_thinking({.is_on = args.no_thinking ? std::optional(false) : std::nullopt},
                                   args.defaults, args.defaults, talk, rules);
  }

  chat::conversation talk;
  detail::reply_rules rules;
};

chat::prompt_builder prompts_for(const arguments& args, const found_model& model,
                                 const tokenizer& vocabulary) {
  return {vocabulary, model.chat_format(vocabulary, args.chat_template), {}, {}, {}, model.pictures()};
}

chat::prompt prompt_of(const arguments& args, const found_model& model, const tokenizer& vocabulary) {
  if (args.tokens || args.raw) {
    chat::prompt made{args.tokens ? parse_tokens(*args.tokens) : raw_prompt(args, vocabulary)};
    made.images = place_images(made.tokens, args, model);
    return made;
  }
  chat::conversation talk = chat_opening(args).talk;
  talk.messages.push_back({.text = prompt_message(args), .pictures = pictures_in(args.images, model)});
  return prompts_for(args, model, vocabulary).build(std::move(talk));
}

detail::reply_parser parser_for(const chat::prompt& prompt, const tokenizer& vocabulary) {
  return {vocabulary, {.syntax = prompt.syntax, .thinking = prompt.thinking, .max_repeats = 0}};
}

/// Turns a reply's tokens into text in which thinking is set off as Qwen does it, with `<think>` and
/// `</think>` on lines of their own. A reply that has this markup already is left exactly as it is.
class reply_text {
 public:
  reply_text(const chat::prompt& prompt, const tokenizer& vocabulary)
      : decoder_(vocabulary), is_thinking_(prompt.thinking == detail::thinking_state::open) {
    const detail::reply_markup& own = detail::markup_of(prompt.syntax);
    if (own.think_end != shown.think_end || own.before_answer != shown.before_answer)
      parser_ = parser_for(prompt, vocabulary);
  }

  std::string push(token_id token) { return parser_ ? marked(parser_->push(token)) : decoder_.push(token); }
  std::string finish(bool whole) { return parser_ ? marked(parser_->finish(whole)) : decoder_.finish(); }

 private:
  static constexpr detail::reply_markup shown{};

  std::string marked(const std::vector<detail::reply_piece>& pieces) {
    std::string all;
    for (const auto& [what, text] : pieces) {
      const bool was_thinking = std::exchange(is_thinking_, what == detail::reply_piece::kind::thinking);
      if (is_thinking_ && !was_thinking) all.append(shown.think).append(shown.before_thought);
      if (was_thinking && !is_thinking_)
        all.append(shown.after_thought).append(shown.think_end).append(shown.before_answer);
      all += text;
    }
    return all;
  }

  detokenizer decoder_;
  std::optional<detail::reply_parser> parser_;
  bool is_thinking_;
};

/// Prints a reply's text as its tokens arrive, if `streams` is set, and collects it. `escapes` is for a
/// user at a terminal, whom the text may reach through a pipe such as `tee`.
class reply_printer final : public detail::job_listener {
 public:
  reply_printer(const chat::prompt& prompt, const tokenizer& vocabulary, bool streams, bool escapes)
      : vocabulary_(vocabulary), streams_(streams), escapes_(escapes), reply_(prompt, vocabulary) {}

  bool on_token(const detail::scored_token& chosen, std::span<const detail::scored_token> /*best*/) override {
    // The output head may be padded with ids beyond the vocabulary.
    if (static_cast<std::size_t>(chosen.token) < vocabulary_.size()) emit(reply_.push(chosen.token));
    return true;
  }
  void on_finish(const generation& result) override { result_ = result; }
  void on_failure(const std::exception_ptr& problem) override { problem_ = problem; }

  /// Call it once the job has ended. Throws what made the job fail.
  generation finish() {
    if (problem_) std::rethrow_exception(problem_);
    emit(reply_.finish(result_.finish == finish_reason::stop));
    return std::move(result_);
  }

  std::string text;

 private:
  void emit(const std::string& piece) {
    text += piece;
    if (streams_) print(escapes_ ? escape_controls(piece) : piece);
  }

  const tokenizer& vocabulary_;
  bool streams_, escapes_;
  reply_text reply_;
  generation result_;
  std::exception_ptr problem_;
};

/// The server's rules for thinking: close it at its budget, in time for an answer, or if it loops.
detail::reply_rules thinking_rules(const arguments& args, const chat::prompt& prompt, int context) {
  detail::reply_rules rules = chat_opening(args).rules;
  rules.syntax = prompt.syntax;
  rules.thinking = prompt.thinking;
  rules.max_tokens = std::min(longest_reply(args), context - static_cast<int>(prompt.tokens.size()));
  return rules;
}

std::string_view name_of_finish(finish_reason why) {
  return why == finish_reason::stop ? "stop" : why == finish_reason::cancelled ? "cancelled" : "length";
}

/// Generates a reply. It streams the text, or with --json prints the whole result at the end. Ctrl-C at
/// `user`, if there is one, ends the reply.
generation answer(any_engine& engine, const chat::prompt& prompt, const tokenizer& vocabulary,
                  const generation_request& request, std::shared_ptr<detail::token_constraint> constraint,
                  bool as_json, const terminal* user = nullptr) {
  const auto printer = std::make_shared<reply_printer>(prompt, vocabulary, !as_json, user != nullptr);
  detail::job work{.request = request,
                   .listener = printer,
                   .constraint = std::move(constraint),
                   .keeps = !request.boundaries.empty()};
  const auto cancelled = work.cancelled;
  detail::scheduler& jobs = engine.detail_scheduler();
  jobs.add(std::make_unique<detail::task>(std::move(work), jobs.runner().model()));
  while (jobs.busy()) {
    if (user != nullptr && user->interrupted()) *cancelled = true;
    jobs.step();
  }
  generation result = printer->finish();

  const generation_timings& t = result.timings;
  if (as_json) {
    print_json({{"text", printer->text},
                {"tokens", result.tokens},
                {"finish", name_of_finish(result.finish)},
                {"seed", request.sampling.seed},
                {"timings", json_of(t)},
                {"experts", json_of(result.counters)}});
  } else {
    print("\n");
    note(fmt::format("Prefill: {} tokens at {:.0f} a second. Decode: {} tokens at {:.1f} a second.",
                     t.prompt_tokens, detail::bench::ratio(t.prompt_tokens, t.prompt_seconds),
                     result.tokens.size(), detail::bench::ratio(t.decoded_tokens, t.decode_seconds)));
  }
  return result;
}

/// Turns a reply into an assistant message, with its thinking and its answer separate, as chat templates
/// expect.
chat::message message_of(const generation& reply, const chat::prompt& prompt, const tokenizer& vocabulary) {
  chat::message said{chat::role::assistant};
  const auto add = [&](const std::vector<detail::reply_piece>& pieces) {
    for (const auto& [what, text] : pieces)
      (what == detail::reply_piece::kind::thinking ? said.reasoning : said.text) += text;
  };
  detail::reply_parser parser = parser_for(prompt, vocabulary);
  for (const token_id token : reply.tokens) add(parser.push(token));
  add(parser.finish(reply.finish == finish_reason::stop));
  return said;
}

typed_line read_piped_line() {
  std::string line;
  std::cerr << "> ";
  if (!read_input_line(line)) return {typed_line::ending::end_of_input};
  return {typed_line::ending::enter, std::move(line)};
}

/// Reads the next turn from `user`, or from stdin if that is null, skipping empty lines. A line that ends in
/// a backslash continues on the next.
std::optional<std::string> read_turn(terminal* user) {
  for (std::string turn;;) {
    const typed_line line = user != nullptr ? user->read_line(turn.empty() ? "> " : ". ") : read_piped_line();
    if (line.ended_by == typed_line::ending::end_of_input) {
      if (user != nullptr) note("");
      return turn.empty() || user != nullptr ? std::nullopt : std::optional(turn);
    }
    if (line.ended_by == typed_line::ending::interrupt) turn.clear();
    turn += detail::without_byte_order_mark(line.text);
    if (turn.ends_with('\\')) {
      turn.back() = '\n';
    } else if (!turn.empty()) {
      return turn;
    }
  }
}

/// A terminal puts quotes around the path of a file that is dropped on it.
void add_picture(std::vector<strata::chat::picture>& pictures, std::string_view path,
                 const found_model& model) {
  if (path.size() > 1 && (path.front() == '"' || path.front() == '\'') && path.back() == path.front())
    path = path.substr(1, path.size() - 2);
  try {
    pictures.push_back(std::move(pictures_in({std::string(path)}, model).front()));
  } catch (const error& problem) {
    note(problem.what());
  }
}

}  // namespace

void run_generate(const arguments& args) {
  const found_model model = find_model(args.model, args.engine);
  const tokenizer vocabulary(model.keys());
  const chat::prompt asked = prompt_of(args, model, vocabulary);
  generation_request request = request_for(args, model, vocabulary, asked.thinking_is_off);
  request.prompt = asked.tokens;
  request.images = asked.images;
  detail::check_prompt(model.description, request.prompt);
  any_engine engine = model.load();
  const detail::reply_rules rules = thinking_rules(args, asked, engine.context_length());
  answer(engine, asked, vocabulary, request, detail::constraint_factory(vocabulary).make(rules), args.json);
}

void run_chat(const arguments& args) {
  const found_model model = find_model(args.model, args.engine);
  const tokenizer vocabulary(model.keys());
  chat::prompt_builder prompts = prompts_for(args, model, vocabulary);
  request_for(args, model, vocabulary, false);  // Refuses a bad option before the model is loaded.
  std::vector<strata::chat::picture> pictures = pictures_in(args.images, model);  // For the next turn.
  any_engine engine = model.load();
  const std::unique_ptr<terminal> user = terminal::open();
  note("End a line with \\ to continue it. /clear starts a new conversation; /exit or Ctrl-D quits.");
  if (model.pictures()) note("/image FILE adds a picture to your next turn.");
  if (user) note("Ctrl-C ends a reply, and Up recalls earlier lines.");

  const detail::constraint_factory constraints(vocabulary);
  chat::conversation talk = chat_opening(args).talk;
  for (auto turn = read_turn(user.get()); turn; turn = read_turn(user.get())) {
    const std::string_view order = detail::trimmed(*turn);
    if (order == "/exit" || order == "/quit") break;
    if (order == "/clear") {
      talk = chat_opening(args).talk;
      pictures.clear();
      continue;
    }
    if (constexpr std::string_view command = "/image "; order.starts_with(command)) {
      add_picture(pictures, detail::trimmed(order.substr(command.size())), model);
      continue;
    }
    talk.messages.push_back({.text = *turn, .pictures = std::exchange(pictures, {})});
    try {
      const chat::prompt next = prompts.build(talk);
      generation_request request = request_for(args, model, vocabulary, next.thinking_is_off);
      request.prompt = next.tokens;
      request.images = next.images;
      request.boundaries = next.boundaries;
      const detail::reply_rules rules = thinking_rules(args, next, engine.context_length());
      const generation reply =
          answer(engine, next, vocabulary, request, constraints.make(rules), args.json, user.get());
      if (reply.finish == finish_reason::cancelled && reply.tokens.empty()) {
        talk.messages.pop_back();
        continue;
      }
      const chat::message& said = talk.messages.emplace_back(message_of(reply, next, vocabulary));
      if (next.place && reply.finish == finish_reason::stop)
        prompts.remember(*next.place, said, reply.tokens);
    } catch (const usage_error& problem) {
      talk.messages.pop_back();
      note(problem.what());
    }
  }
}

}  // namespace strata::app
