#pragma once

// Detects cheaply that a huge prompt cannot fit in the context. Tokenizing takes time and memory in
// proportion to the text, but if an excerpt is already too long, the whole need not be tokenized.

#include "strata/chat/conversation.hpp"
#include "strata/text/chat_template.hpp"
#include "strata/text/reply_format.hpp"

namespace strata::detail::chat {

/// Estimates the number of tokens in a large text that has well over `limit` of them, by tokenizing little
/// more than `limit` tokens. Returns nothing for a text that may fit.
std::optional<int> tokens_beyond(int limit, std::string_view text, const tokenizer& vocabulary);

/// The same for a conversation's prompt. Text that the chat template leaves out does not count.
std::optional<int> tokens_beyond(int limit, const conversation& talk, const chat_template& layout,
                                 const reply_format& format, const tokenizer& vocabulary);

}  // namespace strata::detail::chat
