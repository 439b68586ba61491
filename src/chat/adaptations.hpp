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

/// All the adaptations, ordered from the least intrusive to the most.
std::span<const adaptation> adaptations();

}  // namespace strata::detail::chat
