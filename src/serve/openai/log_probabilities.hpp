#pragma once

// Tokens' log probabilities in the shapes of OpenAI's APIs.

#include "codec/long_lists.hpp"
#include "codec/reply.hpp"

namespace strata::detail::serve {

inline constexpr int most_log_probabilities = 20;

/// The list that Chat Completions and Responses give: each token with its bytes and its `top_logprobs`.
json scored_entries(std::span<const token_choice> scores, const tokenizer& vocabulary, long_lists& lists);

/// The four lists that Completions gives. `characters` is the length of the text before these tokens, and
/// grows by theirs.
json scored_columns(std::span<const token_choice> scores, const tokenizer& vocabulary, long_lists& lists,
                    int& characters);

}  // namespace strata::detail::serve
