#pragma once

#include <span>
#include <string>
#include <vector>

#include "strata/text/tokenizer.hpp"

namespace strata::detail {

/// The sequence breakers that DRY has unless the user gives others.
inline std::vector<std::string> default_breakers() { return {"\n", ":", "\"", "*"}; }

/// Converts the DRY penalty's sequence breakers from text to `sampling_options::dry_breakers`. A token that
/// contains a text is a breaker, and so is a token that ends with the start of a text, followed by the tokens
/// of the rest. As in llama.cpp, only the first 40 bytes of a text count.
std::vector<std::vector<token_id>> breaker_sequences(std::span<const std::string> texts,
                                                     const tokenizer& vocabulary);

}  // namespace strata::detail
