#pragma once

// Encodes tokens' log probabilities for OpenAI's APIs.

#include "codec/long_lists.hpp"
#include "codec/reply.hpp"

namespace strata::detail::serve {

inline constexpr int most_log_probabilities = 20;

/// How many of the likeliest tokens `logprobs` and `top_logprobs` ask for, or nothing if they ask for no log
/// probabilities. Either field is enough.
std::optional<int> log_probabilities_in(const field& wanted, const field& best);

/// The format of Chat Completions and Responses: a list of tokens, each with its bytes and its
/// `top_logprobs`. llama.cpp's format has the tokens' ids too.
json scored_entries(std::span<const token_choice> scores, const tokenizer& vocabulary, long_lists& lists,
                    bool with_ids = false);

/// The format of Completions: four parallel lists. `characters` is the length of the text before these
/// tokens, and is advanced by their length.
json scored_columns(std::span<const token_choice> scores, const tokenizer& vocabulary, long_lists& lists,
                    int& characters);

}  // namespace strata::detail::serve
