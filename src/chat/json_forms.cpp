#include "json_forms.hpp"

#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "adaptations.hpp"
#include "picture_marks.hpp"
#include "strata/chat/pictures.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/json_bounds.hpp"
#include "strata/core/strings.hpp"
#include "strata/text/ordered_json.hpp"

namespace strata::detail::chat {
namespace {

using json = nlohmann::ordered_json;

/// A call's arguments arrive inside a JSON string, so the limits on the request's JSON have not applied to
/// them.
constexpr json_bounds argument_bounds{.depth = 100, .members = 4096};

std::string text_of(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

json arguments_of(const tool_call& call) {
  if (!argument_bounds.admit(call.arguments))
    fail<usage_error>("a call's arguments nest over {} deep or have over {} members; simplify them",
                      argument_bounds.depth, argument_bounds.members);
  json parsed = parse_ordered_json(call.arguments);
  if (parsed.is_object()) return parsed;
  if (parsed.is_null() || trimmed(call.arguments).empty()) return json::object();
  return {{"arguments", parsed.is_discarded() ? json(call.arguments) : std::move(parsed)}};
}

void append_canonical(std::string& out, const json& value) {
  if (value.is_object()) {
    std::map<std::string_view, const json*> members;
    for (const auto& [key, member] : value.get_ref<const json::object_t&>())
      if (!member.is_null() && member != false) members.emplace(key, &member);
    out += '{';
    for (const auto& [key, member] : members) append_canonical(out += text_of(key), *member);
    out += '}';
  } else if (value.is_array()) {
    out += '[';
    for (const json& item : value) append_canonical(out, item);
    out += ']';
  } else {
    out += value.is_number_float() ? fmt::format("{}", value.get<double>()) : text_of(value);
    out += ',';
  }
}

json definition_of(const tool& offered) {
  json function{{"name", offered.name}};
  if (!offered.description.empty()) function["description"] = offered.description;
  function["parameters"] = parse_ordered_json(offered.parameters);
  return {{"type", "function"}, {"function", std::move(function)}};
}

/// A system prompt that lists the tools, for a template that has no support for tools.
std::string tool_instructions(const std::vector<tool>& tools) {
  std::string text = "You may call these tools:\n";
  for (const tool& offered : tools) text += text_of(definition_of(offered)) + '\n';
  return text + R"(To call one, write <tool_call>{"name": NAME, "arguments": OBJECT}</tool_call>)";
}

/// The message's text with its tool calls written out, for a template that prints only a message's content.
std::string with_calls_written(const message& turn, call_syntax syntax) {
  std::string text = turn.text;
  std::string list;
  for (const tool_call& call : turn.calls) {
    const std::string written = fmt::format(R"({{"name": {}, "{}": {}}})", text_of(call.name),
                                            syntax == call_syntax::bare_json ? "parameters" : "arguments",
                                            text_of(arguments_of(call)));
    if (syntax == call_syntax::json_list) {
      list += (list.empty() ? "" : ", ") + written;
    } else {
      append_line(text,
                  syntax == call_syntax::bare_json ? written : "<tool_call>" + written + "</tool_call>");
    }
  }
  return list.empty() ? text : text + "<|tool_call|>[" + list + "]";
}

json plain_message(std::string_view from, const std::string& text) {
  return {{"role", from}, {"content", text}};
}

json assistant_message(const message& turn, const reply_format& format) {
  json made =
      plain_message("assistant", format.writes_calls ? turn.text : with_calls_written(turn, format.calls));
  std::string reasoning = turn.reasoning;
  // gpt-oss's template refuses text beside calls and thinking, and Gemma's would put it after the results.
  if (format.writes_calls && !turn.calls.empty() && !format.markup().shows_text_with_calls) {
    append_line(reasoning, turn.text);
    made["content"] = "";
  }
  // With no such field, Qwen's and GLM's templates take all before a quoted </think> for thinking.
  if (!reasoning.empty() || turn.text.find("</think>") != std::string::npos)
    made[format.markup().reasoning_field] = reasoning;
  if (!format.writes_calls) return made;
  for (const tool_call& call : turn.calls) {
    json function{{"name", call.name}};
    function["arguments"] = arguments_of(call);
    made["tool_calls"].push_back({{"id", call.id}, {"type", "function"}, {"function", std::move(function)}});
  }
  return made;
}

/// Whether the template shows a tool's result that follows no call, as when a client has trimmed the call
/// away. gpt-oss's refuses it, and Gemma's would drop it in silence.
bool shows_lone_results(const reply_format& format) {
  return format.calls != call_syntax::harmony && format.calls != call_syntax::gemma;
}

json message_for_template(const message& turn, const reply_format& format, bool follows_calls) {
  if (turn.from == role::assistant) return assistant_message(turn, format);
  const std::string text = marked_text(turn);
  if (turn.from != role::tool) return plain_message(turn.from == role::user ? "user" : "system", text);
  if (!format.lists_tools || ((!follows_calls || turn.call_id.empty()) && !shows_lone_results(format)))
    return plain_message("user", "<tool_response>\n" + text + "\n</tool_response>");
  json made = plain_message("tool", text);
  made["tool_call_id"] = turn.call_id;
  return made;
}

json messages_for_template(const conversation& talk, const reply_format& format) {
  json messages = json::array();
  std::span rest(talk.messages);
  if (!talk.tools.empty() && !format.lists_tools) {
    std::string system;
    if (rest.front().from == role::system)
      system = std::exchange(rest, rest.subspan(1)).front().text + "\n\n";
    messages.push_back(plain_message("system", system + tool_instructions(talk.tools)));
  }
  bool follows_calls = false;
  for (const message& turn : rest) {
    if (turn.from != role::tool) follows_calls = !turn.calls.empty();
    messages.push_back(message_for_template(turn, format, follows_calls));
    if (!turn.name.empty()) messages.back()["name"] = turn.name;
  }
  return messages;
}

bool mentions(const chat_template& layout, std::string_view word) {
  return layout.source().find(word) != std::string::npos;
}

/// The template's name for a reasoning effort. Flash-Next calls its highest effort "xhigh", and rejects
/// "high". GLM has "low", "high" and "max", and takes any other word for "max".
std::string_view name_of(effort level, const chat_template& layout) {
  const bool has_max = mentions(layout, "'max'");
  if (level == effort::low) return "low";
  if (level == effort::medium) return has_max && !mentions(layout, "medium") ? "high" : "medium";
  if (mentions(layout, "xhigh")) return "xhigh";
  return level == effort::max && has_max ? "max" : "high";
}

json variables_of(const conversation& talk, const chat_template& layout, const reply_format& format) {
  json variables = parse_ordered_json(talk.template_variables);
  // A client may not set these. In particular, special tokens in `bos_token` and `eos_token` are parsed, so
  // those two could inject any token.
  for (const char* reserved : {"bos_token", "eos_token", "tools", "reasoning_effort"})
    variables.erase(reserved);
  variables["messages"] = messages_for_template(talk, format);
  if (!format.markup().shows_parallel_calls) one_call_per_turn(variables);
  if (format.calls == call_syntax::gemma) {
    break_quoted_channels(variables);
    if (mentions(layout, "tool_responses") && !mentions(layout, "tool_call_id")) attach_results(variables);
  }
  variables["add_generation_prompt"] = true;
  if (format.lists_tools)
    for (const tool& offered : talk.tools) variables["tools"].push_back(definition_of(offered));
  if (talk.thinking) variables["enable_thinking"] = *talk.thinking;
  if (talk.level) variables["reasoning_effort"] = name_of(*talk.level, layout);
  // Where thinking cannot be turned off, at least ask for little.
  if (talk.thinking == false && !mentions(layout, "enable_thinking")) variables["reasoning_effort"] = "low";
  return variables;
}

/// Calls `lay_out` with the conversation's template variables. If the template rejects them, the adaptations
/// are applied cumulatively until it accepts them.
template <class LayOut>
auto adapting(const conversation& talk, const chat_template& layout, const reply_format& format,
              LayOut lay_out) {
  json variables = variables_of(talk, layout, format);
  const bool has_pictures = !picture_files(talk.messages).empty();
  const auto attempt = [&] {
    return has_pictures ? lay_out(with_picture_parts(variables, layout)) : lay_out(variables);
  };
  try {
    return attempt();
  } catch (const error& problem) {
    for (const adaptation adapt : adaptations()) {
      if (!adapt(variables)) continue;
      try {
        return attempt();
      } catch (const error&) {
        continue;
      }
    }
    throw usage_error(problem.what());  // Whatever the template's error, the request caused it.
  }
}

}  // namespace

std::vector<token_id> encode_conversation(const conversation& talk, const chat_template& layout,
                                          const reply_format& format) {
  return adapting(talk, layout, format, [&](const json& variables) { return layout.encode(variables); });
}

std::string render_conversation(const conversation& talk, const chat_template& layout,
                                const reply_format& format) {
  return adapting(talk, layout, format, [&](const json& variables) { return layout.render(variables); });
}

bool preserves_thinking(const conversation& talk) {
  return parse_ordered_json(talk.template_variables)["preserve_thinking"] == true;
}

std::string canonical_arguments(const tool_call& call) {
  std::string text;
  append_canonical(text, arguments_of(call));
  return text;
}

std::string note_of(const reply_record& record) {
  return text_of({{"message", record.message},
                  {"earlier", record.earlier},
                  {"reasoning", record.reasoning},
                  {"tokens", record.tokens}});
}

std::optional<reply_record> record_in(const std::string& note) {
  try {
    const json fields = json::parse(note);
    return reply_record{fields.at("message"), fields.at("earlier"), fields.at("reasoning"),
                        fields.at("tokens").get<std::vector<token_id>>()};
  } catch (const json::exception&) {
    return std::nullopt;
  }
}

}  // namespace strata::detail::chat
