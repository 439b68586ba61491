#include "openai/responses_input.hpp"

#include <nlohmann/json.hpp>

#include "openai/custom_tools.hpp"
#include "openai/log_probabilities.hpp"

namespace strata::detail::serve {
namespace {

std::string flat_name(const std::string& space, const std::string& name) {
  return space.empty() || space.ends_with("__") ? space + name : space + "__" + name;
}

std::string flat_name(const field& named) {
  return flat_name(named["namespace"].text_or(""), named["name"].text());
}

/// Adds the tools in `list`, which belong to the namespace `space`. `preface`, the namespace's description,
/// goes before the description of the first tool.
void read_tools(parsed_request& asked, tool_identities& tools, const field& list,
                const std::string& space = "", std::string preface = "") {
  for (const field& given : list.items()) {
    const std::string type = given["type"].text_or("function");
    if (type == "namespace" && space.empty()) {
      read_tools(asked, tools, given["tools"], tool_name_in(given["name"]), given["description"].text_or(""));
    } else if (type == "function" || type == "custom") {
      chat::tool offered = parsed_request::tool_in(given, "parameters");
      const tool_identity identity{offered.name, space, type == "custom"};
      offered.name = flat_name(space, offered.name);
      chat::append_line(preface, offered.description);
      offered.description = std::exchange(preface, {});
      const auto input = identity.is_custom ? make_custom(offered, given["format"]) : std::nullopt;
      const std::optional<bool> strict = given["strict"].flag();
      tools.emplace(offered.name, identity);
      asked.add_tool(std::move(offered), strict == true, true, strict == false ? std::nullopt : input);
    } else {
      asked.omit_hosted_tool(given);
    }
  }
}

/// The assistant's message to which the next item belongs. One turn is several items: its thinking, then its
/// text and its calls. So thinking that follows text or a call starts a new message.
chat::message& open_reply(std::vector<chat::message>& messages, bool for_thinking) {
  if (messages.empty() || messages.back().from != chat::role::assistant ||
      (for_thinking && (!messages.back().text.empty() || !messages.back().calls.empty())))
    messages.push_back({chat::role::assistant});
  return messages.back();
}

}  // namespace

tool_identities read_response_request(parsed_request& asked, const field& body) {
  for (const char* name : {"conversation", "prompt"})
    if (body[name]) body[name].refuse("none; use input and previous_response_id");
  if (body["background"].flag().value_or(false)) body["background"].refuse("false");
  tool_identities tools;
  read_tools(asked, tools, body["tools"]);
  asked.rules.parallel_calls = body["parallel_tool_calls"].flag().value_or(true);
  asked.set_openai_answer_format(body, body["text"]["format"], body["text"]["format"]);
  const auto best = static_cast<int>(body["top_logprobs"].integer(0, most_log_probabilities).value_or(0));
  if (best > 0 || body["logprobs"].value() == true) asked.log_probabilities = best;
  for (const field& extra : body["include"].is_list() ? body["include"].items() : std::vector<field>())
    if (extra.is("message.output_text.logprobs")) asked.log_probabilities = best;
  asked.talk.messages.push_back({chat::role::system, body["instructions"].text_or("")});
  return tools;
}

void read_response_item(parsed_request& asked, tool_identities& tools, const field& item) {
  std::vector<chat::message>& messages = asked.talk.messages;
  const std::string type = item["type"].text_or("message");
  if (type == "message") {
    const chat::role from = role_in(item["role"]);
    chat::message& turn = from == chat::role::assistant ? open_reply(messages, false)
                                                        : messages.emplace_back(chat::message{from});
    asked.append_content(turn, item["content"]);
    asked.read_details(turn, item);
  } else if (type == "reasoning") {
    chat::message thinking = asked.message_with(chat::role::assistant, item["content"]);
    if (thinking.text.empty()) asked.append_content(thinking, item["summary"]);
    chat::append_line(open_reply(messages, true).reasoning, thinking.text);
  } else if (type == "function_call" || type == "custom_tool_call") {
    open_reply(messages, false)
        .calls.push_back({item["call_id"].text_or(""), flat_name(item),
                          type == "function_call" ? arguments_in(item["arguments"])
                                                  : custom_arguments(item["input"].text())});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back(asked.message_with(chat::role::tool, item["output"]));
    asked.read_details(messages.back(), item);
    messages.back().call_id = item["call_id"].text_or("");
  } else if (type == "computer_call_output") {
    messages.push_back({chat::role::tool});
    messages.back().call_id = item["call_id"].text_or("");
    asked.append_part(messages.back(), item["output"]);
  } else if (type == "additional_tools") {
    read_tools(asked, tools, item["tools"]);
  } else {
    asked.omit("unknown item");
  }
}

void read_response_tool_choice(parsed_request& asked, const field& choice) {
  if (!choice.is_object()) return asked.choose_policy(choice);
  if (choice["type"].is("function") || choice["type"].is("custom"))
    return asked.choose_tool(flat_name(choice));
  if (!choice["type"].is("allowed_tools")) return;  // The choice names a hosted tool, which was left out.
  asked.choose_policy(choice["mode"]);
  std::vector<std::string> names;
  for (const field& tool : choice["tools"].items())
    if (tool["name"]) names.push_back(flat_name(tool));
  asked.allow_only(names);
}

}  // namespace strata::detail::serve
