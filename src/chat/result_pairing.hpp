#pragma once

#include "strata/chat/conversation.hpp"

namespace strata::detail::chat {

/// Pairs each tool result with its call, as `normalised` describes. Clients leave ids out, repeat them, or
/// make up their own, while some templates find the tool's name through them.
void pair_results(std::vector<message>& messages);

}  // namespace strata::detail::chat
