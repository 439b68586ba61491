#pragma once

// Prompts and sampling, from the command line.

#include "commands.hpp"

namespace strata::app {

/// Of --prompt or --prompt-file.
std::string prompt_text(const arguments& args);

std::vector<token_id> parse_tokens(std::string_view list);

sampling_options choose_sampling(const sampling_arguments& typed, sampling_options advised);

}  // namespace strata::app
