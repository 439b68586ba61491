#include "adaptations.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

namespace strata::detail::chat {
namespace {

using json = nlohmann::ordered_json;

bool is_from(const json& message, const char* from) { return message.at("role") == from; }

std::string& content_of(json& message) { return message.at("content").get_ref<std::string&>(); }

/// Adds empty descriptions, for a template that prints the description of every tool and parameter and fails
/// if one is missing.
bool describe_tools(json& variables) {
  if (!variables.contains("tools")) return false;
  bool changed = false;
  const auto supply = [&](json& object, const char* key, json value) {
    if (object.is_object()) changed |= object.emplace(key, std::move(value)).second;
  };
  for (json& offered : variables.at("tools")) {
    json& function = offered.at("function");
    supply(function, "description", "");
    json& parameters = function.at("parameters");
    supply(parameters, "properties", json::object());
    if (!parameters.is_object()) continue;
    for (json& property : parameters.at("properties")) supply(property, "description", "");
  }
  return changed;
}

/// Inserts an empty user turn, for a template that needs the user to speak first. A client may have dropped
/// the first turn to save context.
bool begin_with_user(json& variables) {
  json& messages = variables.at("messages");
  const auto first = messages.begin() + (is_from(messages.front(), "system") ? 1 : 0);
  // Qwen's templates treat a user turn that starts with <tool_response> as a tool's turn.
  if (first != messages.end() && is_from(*first, "user") &&
      !content_of(*first).starts_with("<tool_response>"))
    return false;
  messages.insert(first, json{{"role", "user"}, {"content", ""}});
  return true;
}

/// Turns the default of an enumerated parameter into text, for gpt-oss's template, which adds it to a string.
bool quote_defaults(json& variables) {
  if (!variables.contains("tools")) return false;
  bool changed = false;
  for (json& offered : variables.at("tools")) {
    json& parameters = offered.at("function").at("parameters");
    if (!parameters.contains("properties")) continue;
    for (json& property : parameters.at("properties")) {
      const bool is_enumerated = property.contains("enum") || property.contains("oneOf");
      if (!is_enumerated || !property.contains("default") || property.at("default").is_string()) continue;
      property["default"] = property.at("default").dump();
      changed = true;
    }
  }
  return changed;
}

/// Replaces each `tag` in these fields of the assistant's messages.
bool replace_quoted(json& variables, std::initializer_list<const char*> fields, std::string_view tag,
                    std::string_view replacement) {
  bool changed = false;
  for (json& message : variables.at("messages")) {
    for (const char* field : fields) {
      if (!is_from(message, "assistant") || !message.contains(field)) continue;
      std::string replaced;
      for (const char byte : message.at(field).get_ref<const std::string&>()) {
        replaced += byte;
        if (replaced.ends_with(tag)) replaced.replace(replaced.size() - tag.size(), tag.size(), replacement);
      }
      changed |= message.at(field) != replaced;
      message[field] = std::move(replaced);
    }
  }
  return changed;
}

/// Puts a space after each `<|channel|>` that an assistant's message quotes. gpt-oss's template takes such a
/// message for a client's mistake, so the conversation could not go on.
bool break_quoted_headers(json& variables) {
  return replace_quoted(variables, {"content", "thinking"}, "<|channel|>", "<|channel|> ");
}

/// Merges consecutive messages of the same role, for a template that needs the user and the assistant to
/// alternate.
bool join_neighbours(json& variables) {
  json& messages = variables.at("messages");
  json joined = json::array();
  const auto is_plain = [](const json& message) {
    return !is_from(message, "tool") && !message.contains("tool_calls");
  };
  for (json& next : messages) {
    if (joined.empty() || joined.back().at("role") != next.at("role") || !is_plain(joined.back()) ||
        !is_plain(next)) {
      joined.push_back(std::move(next));
    } else {
      content_of(joined.back()) += "\n\n" + content_of(next);
    }
  }
  const bool changed = joined.size() != messages.size();
  messages = std::move(joined);
  return changed;
}

/// Prepends the system message to the first user message, for a template that has no system role.
bool move_system_to_user(json& variables) {
  json& messages = variables.at("messages");
  if (messages.size() < 2 || !is_from(messages[0], "system") || !is_from(messages[1], "user")) return false;
  content_of(messages[1]).insert(0, content_of(messages[0]) + "\n\n");
  messages.erase(0);
  return true;
}

}  // namespace

bool one_call_per_turn(json& variables) {
  json& messages = variables.at("messages");
  json divided = json::array();
  for (auto next = messages.begin(); next != messages.end();) {
    json turn = std::move(*next++);
    if (!turn.contains("tool_calls")) {
      divided.push_back(std::move(turn));
      continue;
    }
    for (json& call : std::exchange(turn.at("tool_calls"), json::array())) {
      const json id = call.at("id");
      divided.push_back(turn);
      divided.back().at("tool_calls").push_back(std::move(call));
      while (next != messages.end() && is_from(*next, "tool") && next->at("tool_call_id") == id)
        divided.push_back(std::move(*next++));
      content_of(turn).clear();
      turn.erase("reasoning_content");
      turn.erase("thinking");
    }
  }
  const bool changed = divided.size() != messages.size();
  messages = std::move(divided);
  return changed;
}

void break_quoted_channels(json& variables) {
  replace_quoted(variables, {"content"}, "<|channel>", "<|channel >");
  replace_quoted(variables, {"content"}, "<channel|>", "<channel| >");
}

void attach_results(json& variables) {
  json& messages = variables.at("messages");
  json attached = json::array();
  std::map<json, json> names;  // Of the last message's calls, by id.
  for (json& next : messages) {
    if (is_from(next, "tool")) {
      attached.back()["tool_responses"].push_back(
          {{"name", names[next.at("tool_call_id")]}, {"response", std::move(next.at("content"))}});
      continue;
    }
    names.clear();
    for (const json& call : next.value("tool_calls", json::array()))
      names[call.at("id")] = call.at("function").at("name");
    attached.push_back(std::move(next));
  }
  messages = std::move(attached);
}

std::span<const adaptation> adaptations() {
  static constexpr std::array all = {describe_tools,     quote_defaults,    break_quoted_headers,
                                     begin_with_user,    one_call_per_turn, join_neighbours,
                                     move_system_to_user};
  return all;
}

}  // namespace strata::detail::chat
