// OpenAI's Chat Completions and Completions, with llama.cpp's timings and prompt progress.

#include <nlohmann/json.hpp>

#include "api/endpoints.hpp"
#include "api/log_probabilities.hpp"
#include "strata/core/fail.hpp"

namespace strata::app {
namespace {

chat::message message_in(const field& given, chat_request& asked) {
  chat::message turn{role_in(given["role"]), asked.text_in(given["content"])};
  turn.name = given["name"].text_or("");
  if (turn.from == chat::role::tool) turn.call_id = given["tool_call_id"].text_or("");
  if (turn.from != chat::role::assistant) return turn;
  turn.reasoning = given["reasoning_content"].otherwise(given["reasoning"]).text_or("");
  for (const field& call : given["tool_calls"].items())
    turn.calls.push_back({call["id"].text_or(""), call["function"]["name"].text(),
                          arguments_in(call["function"]["arguments"])});
  if (const field call = given["function_call"])
    turn.calls.push_back({"", call["name"].text(), arguments_in(call["arguments"])});
  return turn;
}

void read_tool_choice(chat_request& asked, const field& choice) {
  if (!choice.is_object()) return asked.choose_policy(choice);
  const field allowed = choice["allowed_tools"];
  if (!allowed) return asked.choose_tool(choice["function"]["name"].text());
  asked.choose_policy(allowed["mode"]);
  std::vector<std::string> names;
  for (const field& tool : allowed["tools"].items()) names.push_back(tool["function"]["name"].text_or(""));
  asked.allow_only(names);
}

/// What the two endpoints share.
chat_request completion_in(const http_request& request, const field& body) {
  chat_request asked(request, body);
  asked.rules.stop_strings = stop_strings_in(body["stop"]);
  const field format = body["response_format"];
  asked.set_answer_format(body, format, format["json_schema"].otherwise(format));
  return asked;
}

chat_request chat_in(const http_request& request, const field& body) {
  chat_request asked = completion_in(request, body);
  for (const field& tool : body["tools"].items()) {
    if (tool["type"].text_or("function") == "function") {
      asked.add_tool(chat_request::tool_in(tool["function"], "parameters"),
                     tool["function"]["strict"].flag().value_or(false));
    } else {
      asked.omit("tool");
    }
  }
  read_tool_choice(asked, body["tool_choice"]);
  asked.rules.parallel_calls = body["parallel_tool_calls"].flag().value_or(true);
  if (body["system"]) asked.add_system(body["system"]);
  if (!body["messages"]) body["messages"].refuse("a list");
  for (const field& given : body["messages"].items()) asked.talk.messages.push_back(message_in(given, asked));
  asked.talk.continues = body["continue_final_message"].flag().value_or(true);
  const auto best = static_cast<int>(body["top_logprobs"].integer(0, most_log_probabilities).value_or(0));
  if (body["logprobs"].flag().value_or(false)) asked.log_probabilities = best;
  return asked;
}

std::vector<token_id> prompt_in(const field& given, const planner& plans) {
  std::vector<token_id> tokens =
      given.is_text() ? plans.raw_prompt(given.text()) : given.tokens(plans.card().vocabulary.size());
  if (tokens.empty()) given.refuse("some text or tokens");
  return tokens;
}

/// A text, a list of tokens, or a list of either.
std::vector<std::vector<token_id>> prompts_in(const field& given, int most, const planner& plans) {
  if (!given.is_list() || given.value().empty() || given.value().front().is_number())
    return {prompt_in(given, plans)};
  if (std::cmp_greater(given.value().size(), most)) given.refuse(fmt::format("at most {} prompts", most));
  std::vector<std::vector<token_id>> prompts;
  for (const field& item : given.items()) prompts.push_back(prompt_in(item, plans));
  return prompts;
}

int choices_in(const field& body) { return static_cast<int>(body["n"].integer(1, most_choices).value_or(1)); }

std::string_view finish_reason_of(ending why) {
  return why == ending::length ? "length" : why == ending::calls ? "tool_calls" : "stop";
}

json timings_of(const generation_timings& took, int tokens) {
  const auto rate = [](int count, double seconds) { return seconds > 0 ? count / seconds : 0.0; };
  return {{"cache_n", took.reused_tokens},
          {"prompt_n", took.prompt_tokens},
          {"prompt_ms", 1000 * took.prompt_seconds},
          {"prompt_per_second", rate(took.prompt_tokens, took.prompt_seconds)},
          {"predicted_n", tokens},
          {"predicted_ms", 1000 * took.decode_seconds},
          {"predicted_per_second", rate(took.decoded_tokens, took.decode_seconds)},
          {"draft_n", took.drafted},
          {"draft_n_accepted", took.accepted}};
}

/// The frame that the two endpoints share: an envelope, and in it a list of choices.
class choices_codec : public reply_codec {
 public:
  struct names {
    std::string_view id_prefix, whole, chunk;
  };

  choices_codec(const names& called, const model_card& model, const field& body, int choices)
      : choices_(choices),
        names_(called),
        model_(model),
        id_(new_id(called.id_prefix)),
        sends_usage_(body["stream_options"]["include_usage"].flag().value_or(false)),
        sends_progress_(body["return_progress"].flag().value_or(false)) {}

  http_reply whole(std::span<const reply> replies) override {
    json body = envelope(names_.whole);
    for (const reply& done : replies) {
      body["choices"].push_back(choice_of(done, whole_content(done)));
      body["choices"].back()["finish_reason"] = finish_reason_of(done.why);
    }
    add_totals(body, replies);
    return json_reply(body);
  }

  std::string keep_alive() override { return event_of(empty_chunk(0)); }

  std::string progress(const reply& waiting, int tokens, double seconds) override {
    if (!sends_progress_) return {};
    json chunk = empty_chunk(waiting.index);
    chunk["prompt_progress"] = {{"total", waiting.reuse.prompt_tokens},
                                {"cache", waiting.reuse.reused},
                                {"processed", tokens},
                                {"time_ms", static_cast<std::int64_t>(1000 * seconds)}};
    return event_of(chunk);
  }

  std::string reply_ended(const reply& done) override {
    json choice = choice_of(done, no_content());
    choice["finish_reason"] = finish_reason_of(done.why);
    json chunk = chunk_with(std::move(choice));
    chunk["timings"] = timings_of(done.timings, done.tokens);
    return event_of(chunk);
  }

  std::string closing(std::span<const reply> replies) override {
    json totals = envelope(names_.chunk);
    add_totals(totals, replies);
    return (sends_usage_ ? event_of(totals) : "") + std::string(end_of_stream);
  }

  std::string failure(const http_error& problem) override {
    return fmt::format("data: {}\n\n{}", plain_error(problem).body, end_of_stream);
  }

 protected:
  /// The members of a choice that hold what was written.
  virtual json whole_content(const reply& done) const = 0;
  virtual json no_content() const = 0;
  virtual json log_probabilities(int index, std::span<const token_choice> scores) = 0;

  std::string send(const reply& so_far, json content) {
    return event_of(chunk_with(choice_of(so_far, std::move(content))));
  }

  const tokenizer& vocabulary() const { return model_.vocabulary; }

  const int choices_;  ///< For each prompt.

 private:
  static constexpr std::string_view end_of_stream = "data: [DONE]\n\n";

  json envelope(std::string_view object) const {
    return {{"id", id_},
            {"object", object},
            {"created", created_},
            {"model", model_.name},
            {"choices", json::array()}};
  }

  json chunk_with(json choice) const {
    json chunk = envelope(names_.chunk);
    chunk["choices"].push_back(std::move(choice));
    return chunk;
  }

  static json bare_choice(int index, json content) {
    content["index"] = index;
    content["logprobs"] = nullptr;
    content["finish_reason"] = nullptr;
    return content;
  }

  json empty_chunk(int index) const { return chunk_with(bare_choice(index, no_content())); }

  /// With the scores that have yet to be sent.
  json choice_of(const reply& so_far, json content) {
    json choice = bare_choice(so_far.index, std::move(content));
    const std::size_t sent = std::exchange(scores_sent_.at(so_far.index), so_far.scores.size());
    if (sent < so_far.scores.size())
      choice["logprobs"] = log_probabilities(so_far.index, std::span(so_far.scores).subspan(sent));
    return choice;
  }

  void add_totals(json& body, std::span<const reply> replies) const {
    int read = 0, reused = 0, written = 0, thought = 0;
    for (const reply& done : replies) {
      if (done.index % choices_ == 0) {
        read += done.reuse.prompt_tokens;
        reused += done.reuse.reused;
      }
      written += done.tokens;
      thought += done.thinking_tokens;
    }
    json& usage = body["usage"];
    usage = {{"prompt_tokens", read}, {"completion_tokens", written}, {"total_tokens", read + written}};
    usage["prompt_tokens_details"]["cached_tokens"] = reused;
    usage["completion_tokens_details"]["reasoning_tokens"] = thought;
    body["timings"] = timings_of(replies.front().timings, replies.front().tokens);
  }

  names names_;
  const model_card& model_;
  std::string id_;
  std::int64_t created_ = unix_time();
  bool sends_usage_, sends_progress_;
  std::array<std::size_t, most_choices> scores_sent_{};
};

class chat_codec final : public choices_codec {
 public:
  chat_codec(const model_card& model, const field& body, int choices)
      : choices_codec({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, model, body, choices) {}

  std::string opening(std::span<const reply> replies) override {
    std::string events;
    for (const reply& waiting : replies) events += send_delta(waiting, "role", "assistant");
    return events;
  }

  std::string part_begun(const reply& so_far) override {
    const reply_part& part = so_far.parts.back();
    if (part.what != reply_part::kind::call) return {};
    ++calls_.at(so_far.index);
    return send_call(so_far, call_of(part));
  }

  std::string part_grew(const reply& so_far, const std::string& more) override {
    const reply_part::kind what = so_far.parts.back().what;
    if (what != reply_part::kind::call)
      return send_delta(so_far, what == reply_part::kind::text ? "content" : "reasoning_content", more);
    json call;
    call["function"]["arguments"] = more;
    return send_call(so_far, std::move(call));
  }

 private:
  static json call_of(const reply_part& part) {
    json call{{"id", part.id}, {"type", "function"}};
    call["function"] = {{"name", part.name}, {"arguments", part.text}};
    return call;
  }

  std::string send_delta(const reply& so_far, const char* name, json value) {
    json content;
    content["delta"][name] = std::move(value);
    return send(so_far, std::move(content));
  }

  std::string send_call(const reply& so_far, json call) {
    call["index"] = calls_.at(so_far.index) - 1;
    return send_delta(so_far, "tool_calls", json::array({std::move(call)}));
  }

  json whole_content(const reply& done) const override {
    const std::string text = done.joined(reply_part::kind::text);
    const std::string thinking = done.joined(reply_part::kind::thinking);
    json message{{"role", "assistant"}, {"content", text}};
    if (!thinking.empty()) message["reasoning_content"] = thinking;
    for (const reply_part& part : done.parts)
      if (part.what == reply_part::kind::call) message["tool_calls"].push_back(call_of(part));
    if (text.empty() && message.contains("tool_calls")) message["content"] = nullptr;
    return {{"message", std::move(message)}};
  }

  json no_content() const override { return {{"delta", json::object()}}; }

  json log_probabilities(int /*index*/, std::span<const token_choice> scores) override {
    return {{"content", scored_entries(scores, vocabulary(), lists)}};
  }

  std::array<int, most_choices> calls_{};
};

class text_codec final : public choices_codec {
 public:
  /// `echoes` come before the replies to each prompt.
  text_codec(const model_card& model, const field& body, int choices, std::vector<std::string> echoes)
      : choices_codec({"cmpl-", "text_completion", "text_completion"}, model, body, choices),
        echoes_(std::move(echoes)) {}

  std::string opening(std::span<const reply> replies) override {
    std::string events;
    for (const reply& waiting : replies) events += part_grew(waiting, echoes_[waiting.index / choices_]);
    return events;
  }

  std::string part_begun(const reply& /*so_far*/) override { return {}; }

  std::string part_grew(const reply& so_far, const std::string& more) override {
    return send(so_far, {{"text", more}});
  }

 private:
  json whole_content(const reply& done) const override {
    return {{"text", echoes_[done.index / choices_] + done.joined(reply_part::kind::text)}};
  }

  json no_content() const override { return {{"text", ""}}; }

  json log_probabilities(int index, std::span<const token_choice> scores) override {
    return scored_columns(scores, vocabulary(), lists, characters_.at(index));
  }

  std::vector<std::string> echoes_;
  std::array<int, most_choices> characters_{};
};

}  // namespace

void post_chat_completion(const planner& plans, const http_request& request, reply_to out) {
  const json parsed = request.json();
  const field body(parsed);
  const int choices = choices_in(body);
  auto codec = std::make_unique<chat_codec>(plans.card(), body, choices);
  plans.run(plans.plan_chat(chat_in(request, body), body, choices), std::move(codec), request, out);
}

void post_completion(const planner& plans, const http_request& request, reply_to out) {
  const json parsed = request.json();
  const field body(parsed);
  const tokenizer& vocabulary = plans.card().vocabulary;
  const int choices = choices_in(body);
  const auto prompts = prompts_in(body["prompt"], most_choices / choices, plans);
  chat_request asked = completion_in(request, body);
  asked.log_probabilities = body["logprobs"].integer(0, most_log_probabilities);
  if (!body["suffix"].text_or("").empty()) body["suffix"].refuse("none, and fill-in tokens in the prompt");
  const bool echoes = body["echo"].flag().value_or(false);
  if (echoes && asked.log_probabilities) body["echo"].refuse("false, since a prompt's tokens are not scored");

  std::vector<std::string> texts;
  texts.reserve(prompts.size());
  for (const std::span<const token_id> tokens : prompts)
    texts.push_back(echoes ? vocabulary.decode(tokens.subspan(tokens.front() == vocabulary.bos() ? 1 : 0))
                           : "");
  auto codec = std::make_unique<text_codec>(plans.card(), body, choices, std::move(texts));
  plans.run(plans.plan_completions(prompts, asked, body, choices), std::move(codec), request, out);
}

}  // namespace strata::app
