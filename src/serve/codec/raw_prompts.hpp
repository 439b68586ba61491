#pragma once

#include "codec/job_builder.hpp"

namespace strata::detail::serve {

/// Reads the "prompt" of a completion: one prompt, or a list of at most `most`. A prompt is a string, or a
/// list of token ids, among which llama.cpp also allows strings.
std::vector<std::vector<token_id>> prompts_in(const field& given, int most, const job_builder& builder);

}  // namespace strata::detail::serve
