#pragma once

// Carries pictures through to the chat template. While a conversation is being adapted to a template, each
// message's content is one string, in which a random mark that no client can know stands for each picture.

#include <nlohmann/json_fwd.hpp>

#include "strata/chat/conversation.hpp"
#include "strata/text/chat_template.hpp"

namespace strata::detail::chat {

std::string marked_text(const message& turn);

/// The template's variables with each mark replaced. A template that knows pictures gets a list of parts, as
/// in transformers. Any other gets the tokens that Qwen's would write.
nlohmann::ordered_json with_picture_parts(nlohmann::ordered_json variables, const chat_template& layout);

}  // namespace strata::detail::chat
