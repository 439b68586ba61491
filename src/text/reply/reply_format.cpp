#include "strata/text/reply_format.hpp"

#include <algorithm>

#include "tags.hpp"

namespace strata::detail {

// Searches the template's source for the tags of each syntax. A template contains them whether it renders
// calls itself or only tells the model how to format them. A trial rendering would be less reliable:
// Granite's shows no call at all.
reply_format find_reply_format(const chat_template& layout) {
  const auto has = [&](std::string_view text) { return layout.source().find(text) != std::string::npos; };
  reply_format format{.thinks = has(tags::think) || has(tags::think_end),
                      .lists_tools = has("tools"),
                      .writes_calls = has("tool_calls")};
  if (has(tags::function) && has(tags::parameter)) {
    format.calls = call_syntax::tagged_parameters;
  } else if (has(tags::call_list)) {
    format.calls = call_syntax::json_list;
  } else if (!has(tags::call) && has(R"("parameters": )")) {
    format.calls = call_syntax::bare_json;
  }
  return format;
}

thinking_state thinking_after(std::span<const token_id> prompt, const reply_format& format,
                              const tokenizer& vocabulary) {
  if (!format.thinks) return thinking_state::closed;
  constexpr std::size_t enough_tokens = 16;
  const std::string tail = vocabulary.decode(prompt.last(std::min(prompt.size(), enough_tokens)));
  if (trimmed(tail).ends_with(tags::think)) return thinking_state::open;
  return trimmed(tail).ends_with(tags::think_end) ? thinking_state::closed : thinking_state::possible;
}

}  // namespace strata::detail
