// Anthropic's Messages API: /v1/messages and /v1/messages/count_tokens.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "codec/endpoints.hpp"
#include "strata/chat/pictures.hpp"

namespace strata::detail::serve {
namespace {

chat::message result_in(const field& block, parsed_request& asked) {
  chat::message result = asked.message_with(chat::role::tool, block["content"]);
  if (block["is_error"].flag().value_or(false)) chat::prepend_text(result, "Error: ");
  result.call_id = block["tool_use_id"].text_or("");
  return result;
}

/// Anthropic sends tool results as blocks in a user's message. Each becomes a tool message, placed before the
/// rest of the user's message.
void read_message(parsed_request& asked, const field& given) {
  std::vector<chat::message>& messages = asked.talk.messages;
  const std::size_t before = messages.size();
  const field content = given["content"];
  chat::message turn{role_in(given["role"])};
  const bool is_reply = turn.from == chat::role::assistant;
  if (!content.is_list()) asked.append_content(turn, content);
  for (const field& block : content.is_list() ? content.items() : std::vector<field>()) {
    const field type = block.is_text() ? field() : block["type"];
    if (type.is("tool_result")) {
      messages.push_back(result_in(block, asked));
    } else if (is_reply && type.is("tool_use")) {
      turn.calls.push_back({block["id"].text_or(""), block["name"].text(), arguments_in(block["input"])});
    } else {
      asked.append_part(turn, block);
    }
  }
  asked.read_details(turn, given);
  if (is_reply || messages.size() == before || !turn.text.empty() || !turn.pictures.empty())
    messages.push_back(std::move(turn));
}

void read_tools(parsed_request& asked, const field& tools, const field& choice) {
  const std::vector<field> offered = tools.items();
  // A tool with `defer_loading` stays out of the prompt until a tool search finds it. We cannot run
  // Anthropic's hosted tool search, so a request that relies on it gets all its tools listed.
  const bool defers = std::none_of(offered.begin(), offered.end(), [](const field& tool) {
    return tool["type"].text_or("").starts_with("tool_search");
  });
  for (const field& tool : offered) {
    if (tool["type"].text_or("custom") == "custom") {
      asked.add_tool(parsed_request::tool_in(tool, "input_schema"), tool["strict"].flag().value_or(false),
                     !(defers && tool["defer_loading"].flag().value_or(false)));
    } else {
      asked.omit_hosted_tool(tool);
    }
  }
  if (choice["type"].is("tool")) {
    asked.choose_tool(choice["name"].text());
  } else {
    asked.choose_policy(choice["type"]);
  }
  asked.rules.parallel_calls = !choice["disable_parallel_tool_use"].flag().value_or(false);
}

parsed_request request_in(const http_request& request, const field& body, const request_defaults& defaults) {
  parsed_request asked(request, body);
  read_tools(asked, body["tools"], body["tool_choice"]);
  asked.add_system(body["system"]);
  if (!body["messages"]) body["messages"].refuse("a list");
  for (const field& given : body["messages"].items()) read_message(asked, given);
  asked.talk.continues = continues_in(body);
  asked.rules.stop_strings = stop_strings_in(body["stop_sequences"]);

  const field format = body["output_config"]["format"].otherwise(body["output_format"]);
  asked.set_answer_format(body, format, format);
  if (!asked.thinking.is_on && defaults["anthropic_thinking"].is("on_request")) asked.thinking.is_on = false;
  return asked;
}

std::string_view anthropic_error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

json error_of(const http_error& problem) {
  json body{{"type", "error"}};
  body["error"] = {{"type", anthropic_error_type(problem.status())}, {"message", problem.what()}};
  return body;
}

/// Clients discard thinking blocks that have no signature, so each gets this constant one. It is never
/// verified.
constexpr std::string_view signature = "c3RyYXRh";

json block_of(const reply_part& part) {
  if (part.what == reply_part::kind::text) return {{"type", "text"}, {"text", part.text}};
  if (part.what == reply_part::kind::thinking)
    return {{"type", "thinking"}, {"thinking", part.text}, {"signature", part.text.empty() ? "" : signature}};
  return {{"type", "tool_use"}, {"id", part.id}, {"name", part.name}, {"input", arguments_of(part)}};
}

json anthropic_usage(const reply& so_far) {
  return {{"input_tokens", so_far.reuse.prompt_tokens - so_far.reuse.reused},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", so_far.reuse.reused},
          {"output_tokens", so_far.tokens}};
}

json end_of(const reply& done) {
  constexpr std::array names{"end_turn", "stop_sequence", "tool_use", "max_tokens"};
  return {{"stop_reason", names.at(static_cast<std::size_t>(done.why))},
          {"stop_sequence", done.why == ending::stop_string ? json(done.stop_string) : json()}};
}

class message_codec final : public reply_codec {
 public:
  explicit message_codec(std::string model) : model_(std::move(model)) {}

  std::string_view call_prefix() const override { return "toolu_"; }
  bool streams_arguments(const reply_part& /*call*/) const override { return false; }
  http_response refusal(const http_error& problem) const override { return anthropic_error(problem); }

  http_response whole(std::span<const reply> replies) override {
    json message = message_of(replies.front());
    message.update(end_of(replies.front()));
    return json_response(message);
  }

  /// Sends nothing yet. "message_start" reports the cached prompt tokens, which are known only once the job
  /// starts, so `progress` sends it.
  std::string opening(std::span<const reply> /*replies*/) override { return {}; }

  std::string progress(const reply& waiting, int /*tokens*/, double /*seconds*/) override {
    return start(waiting);
  }

  /// If a ping is due while the job is still queued, "message_start" must go first, and reports zero tokens.
  /// That is harmless, because clients use the last count or the largest.
  std::string keep_alive() override { return start({}) + event_of({{"type", "ping"}}); }

  std::string part_begun(const reply& so_far) override {
    return block_event("content_block_start", so_far, "content_block", block_of(so_far.parts.back()));
  }

  std::string part_grew(const reply& so_far, const std::string& more) override {
    const reply_part::kind what = so_far.parts.back().what;
    if (what == reply_part::kind::text) return delta(so_far, "text_delta", "text", more);
    if (what == reply_part::kind::thinking) return delta(so_far, "thinking_delta", "thinking", more);
    return delta(so_far, "input_json_delta", "partial_json", more);
  }

  std::string part_ended(const reply& so_far) override {
    const bool thought = so_far.parts.back().what == reply_part::kind::thinking;
    return (thought ? delta(so_far, "signature_delta", "signature", signature) : "") +
           event_of({{"type", "content_block_stop"}, {"index", so_far.parts.size() - 1}});
  }

  std::string closing(std::span<const reply> replies) override {
    const reply& done = replies.front();
    return event_of({{"type", "message_delta"}, {"delta", end_of(done)}, {"usage", anthropic_usage(done)}}) +
           event_of({{"type", "message_stop"}});
  }

  std::string failure(const http_error& problem) override { return start({}) + event_of(error_of(problem)); }

 private:
  /// Returns the "message_start" event on the first call, and nothing afterwards.
  std::string start(const reply& waiting) {
    if (std::exchange(started_, true)) return {};
    return event_of({{"type", "message_start"}, {"message", message_of(waiting)}});
  }

  static std::string block_event(const char* type, const reply& so_far, const char* name, json value) {
    return event_of({{"type", type}, {"index", so_far.parts.size() - 1}, {name, std::move(value)}});
  }

  static std::string delta(const reply& so_far, const char* type, const char* name, std::string_view text) {
    return block_event("content_block_delta", so_far, "delta", {{"type", type}, {name, text}});
  }

  json message_of(const reply& so_far) const {
    json message{{"id", id_},
                 {"type", "message"},
                 {"role", "assistant"},
                 {"model", model_},
                 {"content", json::array()},
                 {"stop_reason", nullptr},
                 {"stop_sequence", nullptr},
                 {"usage", anthropic_usage(so_far)}};
    for (const reply_part& part : so_far.parts) message["content"].push_back(block_of(part));
    return message;
  }

  std::string id_ = new_id("msg_");
  std::string model_;
  bool started_ = false;
};

}  // namespace

http_response anthropic_error(const http_error& problem) {
  return json_response(error_of(problem), problem.status());
}

void post_message(const job_builder& builder, const http_request& request, responder_ref out) {
  const json parsed = request.json();
  const field body(parsed);
  builder.run(builder.plan_chat(request_in(request, body, builder.defaults()), body),
              std::make_unique<message_codec>(builder.card().name), request, out);
}

void post_count_tokens(const job_builder& builder, const http_request& request, responder_ref out) {
  const json parsed = request.json();
  const field body(parsed);
  out->send(json_response(
      {{"input_tokens", builder.count_tokens(request_in(request, body, builder.defaults()), body)}}));
}

}  // namespace strata::detail::serve
