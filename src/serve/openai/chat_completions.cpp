// OpenAI's Chat Completions API.

#include <nlohmann/json.hpp>

#include "codec/endpoints.hpp"
#include "codec/picture_parts.hpp"
#include "openai/choices_codec.hpp"
#include "openai/log_probabilities.hpp"

namespace strata::detail::serve {
namespace {

chat::message message_in(const field& given, parsed_request& asked) {
  chat::message turn{role_in(given["role"])};
  // Ollama's clients list base64 strings here, and OpenRouter's list content parts.
  for (const field& image : given["images"].items())
    asked.append_picture(turn, image, image.is_text() ? picture_file_in : picture_file_of_part);
  asked.append_content(turn, given["content"]);
  asked.read_details(turn, given);
  if (turn.from == chat::role::tool) turn.call_id = given["tool_call_id"].text_or("");
  if (turn.from != chat::role::assistant) return turn;
  for (const field& call : given["tool_calls"].items())
    turn.calls.push_back({call["id"].text_or(""), call["function"]["name"].text(),
                          arguments_in(call["function"]["arguments"])});
  if (const field call = given["function_call"])
    turn.calls.push_back({"", call["name"].text(), arguments_in(call["arguments"])});
  return turn;
}

void read_tool_choice(parsed_request& asked, const field& choice) {
  if (!choice.is_object()) return asked.choose_policy(choice);
  const field allowed = choice["allowed_tools"];
  if (!allowed) return asked.choose_tool(choice["function"]["name"].text());
  asked.choose_policy(allowed["mode"]);
  std::vector<std::string> names;
  for (const field& tool : allowed["tools"].items()) names.push_back(tool["function"]["name"].text_or(""));
  asked.allow_only(names);
}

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

}  // namespace

parsed_request parse_chat_completion(const http_request& request, const field& body) {
  parsed_request asked = parse_completion_fields(request, body);
  for (const field& tool : body["tools"].items()) {
    if (tool["type"].text_or("function") == "function") {
      asked.add_tool(parsed_request::tool_in(tool["function"], "parameters"),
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
  asked.talk.continues = continues_in(body);
  asked.log_probabilities = log_probabilities_in(body["logprobs"], body["top_logprobs"]);
  return asked;
}

void post_chat_completion(const job_builder& builder, const http_request& request, responder_ref out) {
  const json parsed = request.json();
  const field body(parsed);
  const int choices = choices_in(body);
  auto codec = std::make_unique<chat_codec>(builder.card(), body, choices);
  builder.run(builder.plan_chat(parse_chat_completion(request, body), body, choices), std::move(codec),
              request, out);
}

}  // namespace strata::detail::serve
