// OpenAI's Chat Completions API.

#include <nlohmann/json.hpp>
#include <set>

#include "codec/endpoints.hpp"
#include "codec/picture_parts.hpp"
#include "openai/choices_codec.hpp"
#include "openai/custom_tools.hpp"
#include "openai/log_probabilities.hpp"
#include "strata/core/parse.hpp"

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
  for (const field& call : given["tool_calls"].items()) {
    const field custom = call["custom"];
    turn.calls.push_back(
        {call["id"].text_or(""), custom.otherwise(call["function"])["name"].text(),
         custom ? custom_arguments(custom["input"].text()) : arguments_in(call["function"]["arguments"])});
  }
  if (const field call = given["function_call"])
    turn.calls.push_back({"", call["name"].text(), arguments_in(call["arguments"])});
  return turn;
}

void read_tool(parsed_request& asked, const field& tool) {
  const std::string type = tool["type"].text_or("function");
  if (type != "function" && type != "custom") return asked.omit_hosted_tool(tool);
  const field definition = tool[type];
  chat::tool offered = parsed_request::tool_in(definition, "parameters");
  const auto input = type == "custom" ? make_custom(offered, definition["format"]["grammar"]) : std::nullopt;
  const std::optional<bool> strict = definition["strict"].flag();
  asked.add_tool(std::move(offered), strict == true, true, strict == false ? std::nullopt : input);
}

void read_tool_choice(parsed_request& asked, const field& choice) {
  if (!choice.is_object()) return asked.choose_policy(choice);
  const auto name_in = [](const field& tool) { return tool["custom"].otherwise(tool["function"])["name"]; };
  if (const field allowed = choice["allowed_tools"]) {
    asked.choose_policy(allowed["mode"]);
    std::vector<std::string> names;
    for (const field& tool : allowed["tools"].items()) names.push_back(name_in(tool).text_or(""));
    return asked.allow_only(names);
  }
  const std::string type = choice["type"].text_or("function");
  if (type == "function" || type == "custom" || name_in(choice))
    return asked.choose_tool(name_in(choice).text());
  if (is_among(type, "none|required|any")) return asked.choose_policy(choice["type"]);
  if (choice["name"]) asked.choose_tool(choice["name"].text());  // Otherwise it is "auto", or a hosted tool.
}

class chat_codec final : public choices_codec {
 public:
  chat_codec(const model_card& model, const field& body, int choices)
      : choices_codec({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, model, body, choices) {
    for (const field& tool : body["tools"].items())
      if (tool["type"].is("custom")) custom_tools_.insert(tool["custom"]["name"].text());
  }

  bool streams_arguments(const reply_part& call) const override { return !custom_tools_.contains(call.name); }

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
    const reply_part& part = so_far.parts.back();
    if (part.what != reply_part::kind::call)
      return send_delta(so_far, part.what == reply_part::kind::text ? "content" : "reasoning_content", more);
    json call;
    if (streams_arguments(part)) {
      call["function"]["arguments"] = more;
    } else {
      call["custom"]["input"] = custom_input_of(part);
    }
    return send_call(so_far, std::move(call));
  }

 private:
  json call_of(const reply_part& part) const {
    if (custom_tools_.contains(part.name)) {
      const std::string input = part.text.empty() ? "" : custom_input_of(part);
      return {{"id", part.id}, {"type", "custom"}, {"custom", {{"name", part.name}, {"input", input}}}};
    }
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

  std::set<std::string> custom_tools_;
  std::array<int, most_choices> calls_{};
};

}  // namespace

parsed_request parse_chat_completion(const http_request& request, const field& body) {
  parsed_request asked = parse_completion_fields(request, body);
  for (const field& tool : body["tools"].items()) read_tool(asked, tool);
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
