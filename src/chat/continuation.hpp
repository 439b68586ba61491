#pragma once

#include "strata/chat/prompt.hpp"

namespace strata::detail::chat {

/// Appends a partial reply from the client to a prompt that ends with the opening of the assistant's turn, so
/// that the model continues it. If the partial reply has thinking, open or closed, that replaces any thinking
/// tags from the template.
void continue_reply(prompt& made, const message& begun, const reply_format& format,
                    const tokenizer& vocabulary);

}  // namespace strata::detail::chat
