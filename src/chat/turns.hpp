#pragma once

// Finds the turns in a tokenized prompt. A message's text cannot produce the special tokens that mark them.

#include <span>
#include <vector>

#include "strata/text/reply_format.hpp"

namespace strata::detail::chat {

struct prompt_turn {
  std::span<const token_id> body;
  /// The token that closes the turn. Empty for the last turn, and where turns have only an opening token.
  std::span<const token_id> closer;
};

/// Splits a prompt at its `turn_ends`. The last element is whatever follows the last of them.
std::vector<prompt_turn> split_turns(std::span<const token_id> tokens, const tokenizer& vocabulary);

/// Returns the indices of the turns that hold an assistant's message, apart from the last turn. Such a turn
/// starts with `heading`, or follows a tool's result where that does not end the model's turn. Where the
/// thinking is a turn of its own, the turn after it is first joined to it.
std::vector<std::size_t> gather_replies(std::vector<prompt_turn>& turns, std::span<const token_id> heading,
                                        const reply_markup& markup, const tokenizer& vocabulary);

}  // namespace strata::detail::chat
