#include "codec/parsed_request.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "codec/answer_constraints.hpp"
#include "codec/attachments.hpp"
#include "codec/foreign_fields.hpp"
#include "codec/picture_parts.hpp"
#include "strata/chat/pictures.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/strings.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail::serve {
namespace {

/// Appends a line such as "[file: a.txt]", unless `value` is empty.
void append_heading(chat::message& turn, std::string_view label, const field& value) {
  if (value) chat::append_text(turn, fmt::format("[{}: {}]", label, value.text()));
}

/// Whether `data` is a `data:` URL whose media type is that of a picture which can be decoded.
bool is_picture_url(const field& data) {
  constexpr std::string_view start = "data:image/";
  if (!data.is_text() || !data.text().starts_with(start)) return false;
  std::string_view rest = std::string_view(data.text()).substr(start.size());
  return is_among(take_until(rest, ';'), "png|jpeg|jpg|webp|gif|bmp");
}

}  // namespace

parsed_request::parsed_request(const http_request& request, const field& body)
    : owner(owner_in(request, body)),
      thinking(thinking_in(body)),
      ignored_(ignored_fields(request.path, body)) {
  refuse_unsupported(body);
  read_answer_constraint(rules, body);
  if (rules.answer) show_schema(*rules.answer);
}

void parsed_request::add_tool(chat::tool offered, bool strict, bool listed,
                              std::optional<input_grammar> input) {
  const auto [place, is_new] = unseen_.try_emplace(offered.name);
  if (!is_new) return;
  rules.tools.push_back({offered.name, {offered.parameters, strict || input}, std::move(input)});
  if (listed) {
    talk.tools.push_back(std::move(offered));
  } else {
    place->second = fmt::format("{}\nParameters: {}", offered.description, offered.parameters);
  }
}

void parsed_request::omit_hosted_tool(const field& definition) {
  omit("hosted tool");
  hosted_.insert(definition["name"].is_text() ? definition["name"].text() : definition["type"].text());
}

chat::tool parsed_request::tool_in(const field& definition, std::string_view schema_key) {
  const field schema = definition[schema_key];
  std::string description = definition["description"].text_or("");
  if (const field examples = definition["input_examples"]; !asks_nothing(examples))
    chat::append_line(description, "Examples of its input: " + text_of(examples.value()));
  return {tool_name_in(definition["name"]), std::move(description),
          schema ? schema.object_text() : R"({"type": "object", "properties": {}})"};
}

/// Each block becomes its own message, so that `chat::normalised` can drop one that is a billing header.
void parsed_request::add_system(const field& system) {
  if (!system.is_list()) return talk.messages.push_back(message_with(chat::role::system, system));
  for (const field& block : system.items())
    append_part(talk.messages.emplace_back(chat::message{chat::role::system}), block);
}

chat::message parsed_request::message_with(chat::role from, const field& content) {
  chat::message turn{from};
  append_content(turn, content);
  return turn;
}

void parsed_request::append_content(chat::message& turn, const field& content) {
  if (content.is_text()) return chat::append_text(turn, content.text());
  if (content && !content.is_list()) content.refuse("a string or a list of parts");
  for (const field& part : content.items()) append_part(turn, part);
}

void parsed_request::append_part(chat::message& turn, const field& part) {
  if (part.is_text()) return chat::append_text(turn, part.text());
  const std::string type = part["type"].text_or("text");
  if (type == "text" || type == "input_text" || type == "output_text" || type == "summary_text" ||
      type == "reasoning_text") {
    chat::append_text(turn, part["text"].text());
  } else if (type == "refusal") {
    chat::append_text(turn, part["refusal"].text());
  } else if (turn.from == chat::role::assistant && is_among(type, "thinking|reasoning")) {
    append_thinking(turn, part);
  } else if (type == "image" || type == "image_url" || type == "input_image" ||
             type == "computer_screenshot") {
    append_picture(turn, part, picture_file_of_part);
  } else if (type == "audio" || type == "audio_url" || type == "input_audio") {
    omit("audio part");
    chat::append_text(turn, "[audio omitted]");
  } else if (type == "video" || type == "video_url" || type == "input_video") {
    omit("video part");
    chat::append_text(turn, "[video omitted]");
  } else if (type == "document") {
    append_document(turn, part);
  } else if (type == "file" || type == "input_file") {
    const field file = part["file"].otherwise(part);
    append_heading(turn, "file", file["filename"]);
    append_file(turn, file["file_data"]);
  } else if (type == "search_result") {
    append_heading(turn, "search result", part["title"]);
    append_heading(turn, "source", part["source"]);
    append_content(turn, part["content"]);
  } else if (type == "tool_reference") {
    chat::append_text(turn, refer_to(part["tool_name"].otherwise(part["name"]).text()));
  } else if (type == "tool_addition" && part["tool"]["type"].is("tool_reference")) {
    append_part(turn, part["tool"]);
  } else {
    omit("unknown part");
    // In a reply such a part is the trace of another server, and the model might imitate a note there.
    if (turn.from != chat::role::assistant) chat::append_text(turn, "[content omitted]");
  }
}

void parsed_request::read_details(chat::message& turn, const field& given) {
  turn.name = given["name"].text_or(turn.name);
  if (turn.from != chat::role::assistant) return;
  if (const std::string refusal = given["refusal"].text_or(""); refusal != turn.text)
    chat::append_text(turn, refusal);
  if (given["audio"]) omit("audio part");
  // Clients often send the same thinking under several of these names.
  for (const char* name :
       {"reasoning_content", "reasoning", "thinking", "reasoning_details", "thinking_blocks"})
    if (turn.reasoning.empty()) append_thinking(turn, given[name]);
}

/// Thinking comes as a string, as an object that holds it, or as a list of either.
void parsed_request::append_thinking(chat::message& turn, const field& given) {
  if (given.is_text()) return chat::append_line(turn.reasoning, given.text());
  if (given.is_list()) {
    for (const field& item : given.items()) append_thinking(turn, item);
  } else if (given.is_object()) {
    const field text = given["thinking"].otherwise(given["text"]).otherwise(given["summary"]);
    if (!text) omit("unknown part");  // Such as encrypted thinking.
    append_thinking(turn, text);
  }
}

void parsed_request::append_picture(chat::message& turn, const field& given,
                                    std::string (*read)(const field&)) {
  if (turn.from == chat::role::assistant) {
    omit("image");
    return chat::append_text(turn, chat::omitted_picture);
  }
  chat::picture& added = turn.pictures.emplace_back(chat::picture{.at = turn.text.size()});
  if (!picture_problem_.empty()) return;
  try {
    added.file = read(given);
  } catch (const usage_error& problem) {
    picture_problem_ = problem.what();
  }
}

void parsed_request::settle_pictures(bool model_sees) {
  if (model_sees && !picture_problem_.empty()) throw usage_error(picture_problem_);
  if (const int count = model_sees ? 0 : chat::omit_pictures(talk.messages); count > 0) {
    omissions_["image"] += count;
    is_blind_to_pictures_ = true;
  }
}

void parsed_request::append_document(chat::message& turn, const field& part) {
  append_heading(turn, "file", part["title"]);
  append_heading(turn, "context", part["context"]);
  const field source = part["source"];
  if (source["type"].is("text")) return chat::append_text(turn, source["data"].text());
  if (source["type"].is("content")) return append_content(turn, source["content"]);
  append_file(turn, source["data"]);
}

void parsed_request::append_file(chat::message& turn, const field& data) {
  if (turn.from != chat::role::system && is_picture_url(data))
    return append_picture(turn, data, picture_file_in);
  const std::optional<std::string> contents = data ? text_of_attachment(data.text()) : std::nullopt;
  if (!contents) omit("file");
  chat::append_text(turn, contents.value_or("[file omitted]"));
}

std::string parsed_request::refer_to(const std::string& name) {
  const auto found = unseen_.find(name);
  if (found == unseen_.end()) return {};
  std::string text = fmt::format("You may now call the tool {}.", name);
  chat::append_line(text, std::exchange(found->second, {}));
  return text;
}

void parsed_request::choose_policy(const field& mode) {
  using enum call_policy;
  rules.calls =
      std::array{automatic, none, required, required}[mode.choice("auto|none|required|any").value_or(0)];
  drop_hosted_choice();
}

void parsed_request::drop_hosted_choice() {
  if (rules.calls == call_policy::required && rules.tools.empty() && !hosted_.empty())
    rules.calls = call_policy::automatic;
}

void parsed_request::choose_tool(std::string name) {
  if (hosted_.contains(name) && !unseen_.contains(name)) return;
  rules.calls = call_policy::required;
  rules.only_tool = std::move(name);
}

void parsed_request::allow_only(const std::vector<std::string>& names) {
  const std::set<std::string_view> allowed(names.begin(), names.end());
  rules.forbids_other_tools =
      std::erase_if(rules.tools, [&](const callable_tool& tool) { return !allowed.contains(tool.name); }) > 0;
  drop_hosted_choice();
}

void parsed_request::set_answer_format(const field& body, const field& format, const field& details) {
  const bool is_text = format["type"].choice("text|json_object|json_schema").value_or(0) == 0;
  const field given = is_text ? body["json_schema"] : details["schema"];
  if (is_text && !given) return;
  if (rules.pattern)
    (is_text ? given : format).refuse("either a JSON format or a grammar, regex or choice, not both");
  if (!rules.answer) rules.answer.emplace();
  if (!given) return;
  rules.answer = {given.object_text(), details["strict"].flag().value_or(true)};
  show_schema(*rules.answer);
}

void parsed_request::set_openai_answer_format(const field& body, const field& format, const field& details) {
  set_answer_format(body, format, details);
  if (rules.answer && format["type"].is("json_schema") && !details["strict"]) rules.answer->strict = false;
}

/// The grammar constraint enforces the schema's syntax, but the model must also read the schema in its prompt
/// to know what belongs in the fields.
void parsed_request::show_schema(const json_schema& schema) {
  talk.aside = "Answer in JSON that follows this schema: " + schema.text;
}

std::string parsed_request::remark() const {
  std::string text;
  for (const auto& [what, count] : omissions_) text += (text.empty() ? "" : ", ") + format_count(count, what);
  if (text.empty()) return ignored_;
  text += is_blind_to_pictures_ ? " omitted (this model cannot see)" : " omitted";
  return text + (ignored_.empty() ? "" : "; " + ignored_);
}

chat::role role_in(const field& role) {
  using enum chat::role;
  constexpr std::string_view names = "system|developer|user|assistant|tool|function";
  const std::optional<int> index = role.choice(names);
  if (!index) role.refuse(fmt::format("one of {}", names));
  return std::array{system, system, user, assistant, tool, tool}[*index];
}

bool continues_in(const field& body, bool usual) {
  return body["continue_final_message"].flag().value_or(usual &&
                                                        body["add_generation_prompt"].flag() != true);
}

const std::string& tool_name_in(const field& name) {
  // A tool's name and its namespace must fit together in one tag of a call.
  constexpr std::size_t longest = 200;
  const std::string& text = name.text();
  const auto breaks_tag = [](unsigned char byte) { return byte < ' ' || byte == '<' || byte == '>'; };
  if (text.empty() || text.size() > longest || text != trimmed(text) || std::ranges::any_of(text, breaks_tag))
    name.refuse(fmt::format("a name of 1 to {} bytes, with no <, > or line break, and no space at either end",
                            longest));
  return text;
}

std::vector<std::string> stop_strings_in(const field& stop) {
  if (stop.is_text()) return {stop.text()};
  std::vector<std::string> strings;
  for (const field& item : stop.items()) strings.push_back(item.text());
  return strings;
}

std::string arguments_in(const field& arguments) {
  return arguments.is_text() ? arguments.text() : text_of(arguments.value());
}

}  // namespace strata::detail::serve
