#include "ollama/request.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "codec/picture_parts.hpp"
#include "http/origin.hpp"
#include "openai/log_probabilities.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail::serve::ollama {
namespace {

/// `keep_alive` is a number of seconds, or a duration such as "5m" or "1h30m". Only zero matters here.
bool is_zero_duration(const field& given) {
  if (!given.is_text()) return given.real() == 0.0;
  const std::string& text = given.text();
  if (text.find_first_of("0123456789") == std::string::npos)
    given.refuse(R"(a number of seconds, or a duration such as "5m")");
  return text.find_first_of("123456789") == std::string::npos;
}

/// Whether an option that the server lacks has a value that asks for what it does anyway.
bool is_neutral_option(std::string_view name, const field& value, int context) {
  if (name == "num_ctx") return value.value() == context;
  return (name == "mirostat" && value.value() == 0) || (name == "tfs_z" && value.value() == 1);
}

chat::message read_message(const field& given, parsed_request& asked) {
  chat::message turn = message_with_images(asked, role_in(given["role"]), given["content"], given["images"]);
  asked.read_details(turn, given);
  if (turn.from == chat::role::tool) {
    turn.name = given["tool_name"].text_or(turn.name);
    turn.call_id = given["tool_call_id"].text_or("");
  }
  if (turn.from != chat::role::assistant) return turn;
  for (const field& call : given["tool_calls"].items()) {
    const field arguments = call["function"]["arguments"];
    turn.calls.push_back({call["id"].text_or(""), call["function"]["name"].text(),
                          arguments ? arguments_in(arguments) : "{}"});
  }
  return turn;
}

}  // namespace

request_body::request_body(const server_parts& parts, const http_request& request)
    : request_(request), common_(request.json()) {
  for (const char* name :
       {"messages", "tools", "prompt", "suffix", "system", "template", "context", "raw", "images", "format",
        "options", "keep_alive", "logprobs", "top_logprobs", "input", "truncate", "shift", "dimensions"}) {
    const auto found = common_.find(name);
    if (found == common_.end()) continue;
    own_[name] = std::move(*found);
    common_.erase(found);
  }
  model_ = common()["model"].text_or("");
  // Every line of a stream repeats the name, so it must be short.
  constexpr std::size_t longest_name = 256;
  if (model_.empty() || model_.size() > longest_name) model_ = parts.pool.card().name;
  const bool streams = common()["stream"].flag().value_or(true);
  common_["stream"] = streams;
  read_options(parts.pool.card().context);

  const field keep_alive = (*this)["keep_alive"];
  asks_to_unload_ = is_zero_duration(keep_alive);
  unloads_ = asks_to_unload_ && !is_from_untrusted_page(request, parts.options.network);
  if (keep_alive && !unloads_) ignore("keep_alive");
}

void request_body::read_options(int context) {
  for (const auto& [name, value] : (*this)["options"].members()) {
    if (!value || name == "stop") continue;
    if (name == "num_predict") {
      // Both -1 and -2 let the reply fill the context.
      common_["max_tokens"] = std::max<std::int64_t>(value.integer(-2, 1LL << 53).value_or(0), 0);
    } else if (const std::string_view key = request_defaults::key_of(name); !key.empty()) {
      common_[key] = value.value();
    } else if (!is_neutral_option(name, value, context)) {
      ignore(name);
    }
  }
}

parsed_request request_body::parse() const {
  const request_body& body = *this;
  parsed_request asked(request_, common());
  if (!asked.thinking.is_on) effort_in(common()["think"]);  // Refuses what is neither a switch nor an effort.
  asked.rules.stop_strings = stop_strings_in(body["options"]["stop"]);

  if (const field format = body["format"]; format && !format.is("")) {
    if (!format.is_object() && !format.is("json")) format.refuse(R"("json" or a JSON schema)");
    json wanted{{"type", "json_object"}};
    if (format.is_object()) wanted["schema"] = format.value();
    asked.set_answer_format(common(), field(wanted, "format"), field(wanted, "format"));
  }
  asked.log_probabilities = log_probabilities_in(body["logprobs"], body["top_logprobs"]);
  return asked;
}

void request_body::ignore(std::string_view name) {
  // The names are the client's, so they must neither fill the log nor break its lines.
  constexpr std::size_t most_names = 24, longest_name = 32;
  const bool is_plain = !name.empty() && name.size() <= longest_name &&
                        name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
  if (ignored_.size() == most_names) ignored_.emplace_back("and more");
  if (ignored_.size() < most_names)
    ignored_.push_back(is_plain ? std::string(name) : quote(name.substr(0, longest_name)));
}

std::string request_body::remark(std::string earlier) const {
  if (ignored_.empty()) return earlier;
  const bool has_list = earlier.find("ignored ") != std::string::npos;
  return fmt::format("{}{}{}", earlier, has_list ? ", " : (earlier.empty() ? "ignored " : "; ignored "),
                     fmt::join(ignored_, ", "));
}

void read_conversation(parsed_request& asked, const request_body& body) {
  for (const field& tool : body["tools"].items()) {
    if (tool["function"]) {
      asked.add_tool(parsed_request::tool_in(tool["function"], "parameters"), false);
    } else {
      asked.omit("tool");
    }
  }
  for (const field& given : body["messages"].items())
    asked.talk.messages.push_back(read_message(given, asked));
  asked.talk.continues = continues_in(body.common());
}

chat::message message_with_images(parsed_request& asked, chat::role from, const field& text,
                                  const field& images) {
  chat::message turn{from};
  for (const field& image : images.items()) {
    if (!image.is_text()) image.refuse("an image in base64");
    asked.append_picture(turn, image, picture_file_in);
  }
  asked.append_content(turn, text);
  return turn;
}

}  // namespace strata::detail::serve::ollama
