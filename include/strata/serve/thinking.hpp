#pragma once

// Decides whether a model thinks, how hard and for how long, from a request and from the request defaults.

#include "strata/chat/conversation.hpp"
#include "strata/serve/request_defaults.hpp"
#include "strata/text/reply_rules.hpp"

namespace strata::detail::serve {

/// What a request, or the request defaults, say about thinking. Each member is empty if they do not say.
struct thinking_controls {
  std::optional<bool> is_on;           ///< Takes precedence over an effort, even "none".
  std::string_view effort;             ///< One of `effort_names`.
  std::optional<std::int64_t> budget;  ///< In tokens. Only a positive one is a limit.
};

/// One of `effort_names`, or empty for a word such as "default" that leaves the choice to others.
std::string_view effort_in(const field& given);

/// Reads the controls as OpenAI, Anthropic, OpenRouter, Ollama, llama.cpp and chat templates spell them,
/// since clients use any spelling on any route. A budget of 0 turns thinking off, and a positive one on.
thinking_controls thinking_in(const field& body);

/// Sets up a prompt and its reply for the thinking that was `asked` for, and takes the rest from `defaults`.
/// `settings` are those defaults as the request overrides them, and give the template's variables.
void set_up_thinking(const thinking_controls& asked, const request_defaults& defaults,
                     const request_defaults& settings, chat::conversation& talk, reply_rules& rules);

}  // namespace strata::detail::serve
