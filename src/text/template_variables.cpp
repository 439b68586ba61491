#include "template_variables.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace strata::detail {
namespace {

using jinja::value;
using json = nlohmann::ordered_json;

constexpr std::uint64_t steps_per_value = 200;
constexpr std::uint64_t steps_per_byte = 2;

/// Some templates build a special token from a role, as in `'<|' + role + '|>'`. So a role that is a short
/// lower-case word is trusted, and any other role is treated as user text.
author author_of_role(std::string_view role) {
  const bool word = role.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string_view::npos;
  return word && role.size() <= 16 ? author::program : author::user;
}

/// Returns the author of one field of a message with `role`. Only an assistant's content and reasoning count
/// as its own; tool-call arguments are treated as user text.
author author_of_field(std::string_view role, std::string_view field) {
  if (field == "role") return author_of_role(role);
  const bool reply = field == "content" || field == "reasoning_content";
  return role == "assistant" && reply ? author::assistant : author::user;
}

class reader {
 public:
  template_variables finish() { return std::move(result_); }

  void set(std::string_view name, value item) { result_.values.set(value::of_text(name), std::move(item)); }

  value text(std::string_view bytes, author by) {
    result_.steps += steps_per_value + steps_per_byte * bytes.size();
    return value::of_text(bytes, by);
  }

  value message(const chat_message& turn) {
    jinja::mapping fields;
    const auto add = [&](std::string_view field, std::string_view bytes) {
      fields.set(text(field, author::program), text(bytes, author_of_field(turn.role, field)));
    };
    add("role", turn.role);
    add("content", turn.content);
    if (!turn.reasoning.empty()) add("reasoning_content", turn.reasoning);
    if (!turn.name.empty()) add("name", turn.name);
    return fields;
  }

  value message(const json& turn) {
    const auto role = turn.find("role");
    if (role == turn.end() || !role->is_string()) return convert(turn, author::user);
    return convert_object(turn, [&](std::string_view field) {
      return author_of_field(role->get_ref<const std::string&>(), field);
    });
  }

  template <class Messages>
  value messages(const Messages& turns) {
    std::vector<value> items;
    items.reserve(turns.size());
    for (const auto& turn : turns) items.push_back(message(turn));
    return items;
  }

  value convert(const json& item, author by) {
    const jinja::nesting level(depth_, jinja::max_value_depth);
    result_.steps += steps_per_value;
    if (item.is_string()) return text(item.get_ref<const std::string&>(), by);
    if (item.is_boolean()) return item.get<bool>();
    if (item.is_number_unsigned()) return value::of_unsigned(item.get<std::uint64_t>());
    if (item.is_number_integer()) return item.get<std::int64_t>();
    if (item.is_number_float()) return item.get<double>();
    if (item.is_object()) return convert_object(item, [&](std::string_view) { return by; });
    if (!item.is_array()) return nullptr;
    if (std::any_of(item.begin(), item.end(), [](const json& piece) { return piece.is_binary(); }))
      return joined(item, by);
    std::vector<value> items;
    items.reserve(item.size());
    for (const json& element : item) items.push_back(convert(element, by));
    return items;
  }

 private:
  value joined(const json& pieces, author by) {
    attributed_text all;
    for (const json& piece : pieces) {
      if (piece.is_string()) all.append(piece.get_ref<const std::string&>(), by);
      if (piece.is_binary()) all.append(std::string(piece.get_binary().begin(), piece.get_binary().end()));
    }
    result_.steps += steps_per_byte * all.size();
    return all;
  }

  template <class AuthorOfField>
  value convert_object(const json& fields, AuthorOfField author_of) {
    jinja::mapping entries;
    for (const auto& [key, item] : fields.get_ref<const json::object_t&>()) {
      entries.set(text(key, author::user), convert(item, author_of(key)));
    }
    return entries;
  }

  template_variables result_;
  int depth_ = 0;
};

template <class Fill>
template_variables read(Fill fill) {
  try {
    reader variables;
    fill(variables);
    return variables.finish();
  } catch (const jinja::template_error& problem) {
    fail<usage_error>("the conversation is too large for the chat template: {}; send less", problem.what());
  }
}

}  // namespace

template_variables read_variables(const json& variables) {
  if (!variables.is_object()) {
    fail<usage_error>(
        "a chat template's variables are not a JSON object; put the conversation under \"messages\"");
  }
  return read([&](reader& into) {
    for (const auto& [name, item] : variables.get_ref<const json::object_t&>()) {
      const author by = name == "bos_token" || name == "eos_token" ? author::program : author::user;
      into.set(name, name == "messages" && item.is_array() ? into.messages(item) : into.convert(item, by));
    }
  });
}

template_variables read_variables(std::span<const chat_message> messages, const chat_options& options) {
  return read([&](reader& into) {
    into.set("messages", into.messages(messages));
    into.set("add_generation_prompt", options.add_generation_prompt);
    if (options.thinking) into.set("enable_thinking", *options.thinking);
  });
}

}  // namespace strata::detail
