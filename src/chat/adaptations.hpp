#pragma once

// Many chat templates reject conversations that the APIs allow. Each adaptation rewrites the conversation in
// an equivalent form that more templates accept.

#include <nlohmann/json_fwd.hpp>
#include <span>

namespace strata::detail::chat {

/// Changes a template's `messages` or `tools`, and returns whether there was anything to change.
using adaptation = bool (*)(nlohmann::ordered_json& variables);

/// All the adaptations, ordered from the least intrusive to the most.
std::span<const adaptation> adaptations();

}  // namespace strata::detail::chat
