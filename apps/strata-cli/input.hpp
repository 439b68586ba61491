#pragma once

// Prompts and sampling, from the command line.

#include "commands.hpp"
#include "strata/runtime/sampling/default_sampling.hpp"
#include "strata/text/tokenizer.hpp"

namespace strata::app {

/// Of --prompt or --prompt-file, byte for byte.
std::string prompt_bytes(const arguments& args);

/// The same as a message: in UTF-8 with no byte-order mark, and lines that end in LF, however it was saved.
std::string prompt_message(const arguments& args);
/// The same as tokens, with its own line ends and no chat template.
std::vector<token_id> raw_prompt(const arguments& args, const tokenizer& vocabulary);

std::vector<token_id> parse_tokens(std::string_view list);

/// What was typed, over `default_sampling`.
sampling_options choose_sampling(const sampling_arguments& typed, const detail::sampling_advice& advised,
                                 bool thinking_is_off);

}  // namespace strata::app
