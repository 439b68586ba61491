#include "strata/text/chat_template.hpp"

#include <fmt/chrono.h>

#include <algorithm>

#include "jinja/builtins.hpp"
#include "jinja/interpreter.hpp"
#include "jinja/printing.hpp"
#include "strata/core/strings.hpp"
#include "strata/gguf/metadata.hpp"
#include "template_variables.hpp"
#include "text_encoder.hpp"

namespace strata {
namespace detail {
namespace {

using jinja::arguments;
using jinja::value;

value raise_exception(const arguments& given) {
  std::string reason(jinja::to_string(given.required(0, "message")).as_view().substr(0, kib));
  std::replace_if(reason.begin(), reason.end(), [](char byte) { return byte == '\n' || byte == '\r'; }, ' ');
  fail<usage_error>("the chat template says \"{}\"; change the conversation or its options", reason);
}

value format_time(const attributed_text& format, const std::tm& time) {
  jinja::budget::spend(format.size());
  // No strftime conversion yields 32 bytes per format byte unless it has an explicit width. If the buffer is
  // too small, the result is empty.
  std::string text(32 * format.size() + 1, '\0');
  text.resize(std::strftime(text.data(), text.size(), std::string(format.view()).c_str(), &time));
  return attributed_text(std::move(text), format.author_of());
}

/// Returns the variables and functions that transformers defines for every template. The caller's variables
/// override them.
jinja::mapping standard_variables(const vocabulary& tokens, chat_template::clock now) {
  jinja::mapping variables;
  const auto set = [&](std::string_view name, value item) {
    variables.set(value::of_text(name), std::move(item));
  };
  const auto set_token = [&](std::string_view name, token_id token) {
    if (token != no_token) set(name, value::of_text(tokens.piece(token)));
  };
  set_token("bos_token", tokens.bos());
  set_token("eos_token", tokens.eos());
  set_token("pad_token", tokens.padding());
  set_token("unk_token", tokens.unknown());
  set("tools", nullptr);
  set("documents", nullptr);
  set("add_generation_prompt", false);
  set("raise_exception", jinja::make_function(raise_exception));
  set("strftime_now", jinja::make_function([now = std::move(now)](const arguments& given) {
        return format_time(given.required(0, "format").as_text(),
                           now ? now() : fmt::localtime(std::time(nullptr)));
      }));
  return variables;
}

}  // namespace
}  // namespace detail

struct chat_template::state {
  std::string source;
  std::shared_ptr<const detail::text_encoder> encoder;
  detail::jinja::block program;
  detail::jinja::mapping standard_variables;

  detail::attributed_text render(const detail::template_variables& given) const {
    detail::jinja::mapping variables = standard_variables;
    for (const auto& [name, item] : given.values.entries()) variables.set(name, item);
    return detail::jinja::render(program, variables, given.steps);
  }
};

chat_template::chat_template(std::string source, const tokenizer& vocabulary, clock now) {
  if (source.starts_with("\xFF\xFE") || source.starts_with("\xFE\xFF"))
    detail::fail("the chat template is in UTF-16; save it as UTF-8");
  auto made = std::make_shared<state>();
  source.erase(0, source.size() - detail::without_byte_order_mark(source).size());
  made->source = std::move(source);
  made->encoder = vocabulary.encoder_;
  made->program = detail::jinja::parse(made->source);
  made->standard_variables = detail::standard_variables(made->encoder->tokens(), std::move(now));
  state_ = std::move(made);
}

chat_template chat_template::from_metadata(const detail::metadata& keys, const tokenizer& vocabulary,
                                           clock now) {
  const std::string_view source = keys.text("tokenizer.chat_template", "");
  if (source.empty()) {
    detail::fail("{} has no chat template; give the text of one, or send a raw prompt", keys.origin());
  }
  return {std::string(source), vocabulary, std::move(now)};
}

std::string chat_template::render(const nlohmann::ordered_json& variables) const {
  return std::string(state_->render(detail::read_variables(variables)).view());
}

std::string chat_template::render(std::span<const chat_message> messages, const chat_options& options) const {
  return std::string(state_->render(detail::read_variables(messages, options)).view());
}

std::vector<token_id> chat_template::encode(const nlohmann::ordered_json& variables) const {
  return state_->encoder->encode(state_->render(detail::read_variables(variables)));
}

std::vector<token_id> chat_template::encode(std::span<const chat_message> messages,
                                            const chat_options& options) const {
  return state_->encoder->encode(state_->render(detail::read_variables(messages, options)));
}

const std::string& chat_template::source() const { return state_->source; }

}  // namespace strata
