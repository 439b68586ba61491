#pragma once

// Many chat templates reject conversations that the APIs allow. Each adaptation rewrites the conversation in
// an equivalent form that more templates accept.

#include <nlohmann/json_fwd.hpp>
#include <span>

namespace strata::detail::chat {

/// Changes a template's `messages` or `tools`, and returns whether there was anything to change.
using adaptation = bool (*)(nlohmann::ordered_json& variables);

/// Splits parallel calls into turns, each followed by its result, for a template that allows one call per
/// turn. Llama 3's refuses more, but gpt-oss's would drop them in silence.
bool one_call_per_turn(nlohmann::ordered_json& variables);

/// Puts a space into each channel tag that an assistant's text quotes. Gemma's template would take what
/// follows for thinking, and drop it in silence.
void break_quoted_channels(nlohmann::ordered_json& variables);

/// Moves each tool's result into the `tool_responses` of the message that called it. Gemma 4's first template
/// knows no other place for it.
void attach_results(nlohmann::ordered_json& variables);

/// All the adaptations, ordered from the least intrusive to the most.
std::span<const adaptation> adaptations();

}  // namespace strata::detail::chat
