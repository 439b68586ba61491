#include "strata/text/reply_format.hpp"

#include <algorithm>

#include "tags.hpp"

namespace strata::detail {

const reply_markup& markup_of(call_syntax syntax) {
  static constexpr reply_markup qwen{};
  static constexpr reply_markup granite{.call = tags::call_list};
  static constexpr reply_markup llama{.call = tags::python};  // The tag is optional.
  static constexpr reply_markup glm{.before_thought = "", .after_thought = "", .before_answer = ""};
  static constexpr reply_markup gemma{.think = "<|channel>thought",
                                      .think_end = "<channel|>",
                                      .before_answer = "",
                                      .call = "<|tool_call>",
                                      .call_end = "<tool_call|>",
                                      .shows_text_with_calls = false,
                                      .results_end_turn = false};
  static constexpr reply_markup harmony{.think = "<|channel|>analysis<|message|>",
                                        .think_end = "<|end|><|start|>assistant",
                                        .before_thought = "",
                                        .after_thought = "",
                                        .before_answer = "",
                                        .answer = "<|channel|>final<|message|>",
                                        .call = "",
                                        .call_end = "",
                                        .reasoning_field = "thinking",
                                        .shows_text_with_calls = false,
                                        .shows_parallel_calls = false};
  switch (syntax) {
    case call_syntax::json_list:
      return granite;
    case call_syntax::bare_json:
      return llama;
    case call_syntax::key_value:
      return glm;
    case call_syntax::gemma:
      return gemma;
    case call_syntax::harmony:
      return harmony;
    default:
      return qwen;
  }
}

// Searches the template's source for the tags of each syntax. A template contains them whether it renders
// calls itself or only tells the model how to format them. A trial rendering would be less reliable:
// Granite's shows no call at all.
reply_format find_reply_format(const chat_template& layout) {
  const auto has = [&](std::string_view text) { return layout.source().find(text) != std::string::npos; };
  reply_format format{.lists_tools = has("tools"), .writes_calls = has("tool_calls")};
  if (has(tags::function) && has(tags::parameter)) {
    format.calls = call_syntax::tagged_parameters;
  } else if (has(tags::start) && has(tags::channel) && has(tags::message)) {
    format.calls = call_syntax::harmony;
  } else if (has(markup_of(call_syntax::gemma).call)) {
    format.calls = call_syntax::gemma;
  } else if (has(tags::call) && has(tags::key)) {
    format.calls = call_syntax::key_value;
  } else if (has(tags::call_list)) {
    format.calls = call_syntax::json_list;
  } else if (!has(tags::call) && has(R"("parameters": )")) {
    format.calls = call_syntax::bare_json;
  }
  format.thinks =
      format.calls == call_syntax::harmony || has(format.markup().think) || has(format.markup().think_end);
  return format;
}

thinking_state thinking_after(std::span<const token_id> prompt, const reply_format& format,
                              const tokenizer& vocabulary) {
  if (!format.thinks) return thinking_state::closed;
  constexpr std::size_t enough_tokens = 16;
  const std::string tail = vocabulary.decode(prompt.last(std::min(prompt.size(), enough_tokens)));
  const reply_markup& markup = format.markup();
  if (trimmed(tail).ends_with(markup.think)) return thinking_state::open;
  return trimmed(tail).ends_with(markup.answer.empty() ? markup.think_end : markup.answer)
             ? thinking_state::closed
             : thinking_state::possible;
}

}  // namespace strata::detail
