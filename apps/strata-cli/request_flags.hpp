#pragma once

// Turns the flags and the input that describe a request into a prompt and sampling options.

#include "commands.hpp"
#include "strata/chat/message.hpp"
#include "strata/hub/found_model.hpp"
#include "strata/runtime/sampling/default_sampling.hpp"
#include "strata/text/tokenizer.hpp"

namespace strata::app {

/// The text of --prompt or --prompt-file, byte for byte.
std::string prompt_bytes(const arguments& args);

/// That text as a chat message: UTF-8 with no byte-order mark and with LF line ends, however it was saved.
std::string prompt_message(const arguments& args);
/// That text as tokens, with its line ends unchanged and no chat template.
std::vector<token_id> raw_prompt(const arguments& args, const tokenizer& vocabulary);

/// Reads a line from stdin as UTF-8, without its line end or a byte-order mark. Returns false at the end.
bool read_input_line(std::string& line);

std::vector<token_id> parse_tokens(std::string_view list);

/// Reads these files as pictures to go before a message's text. Throws unless their headers suit the model.
std::vector<strata::chat::picture> pictures_in(const std::vector<std::string>& paths,
                                               const detail::found_model& model);
/// If --image was given, takes each pad token in `tokens` for the next of those pictures. See
/// `place_pictures`.
std::vector<prompt_image> place_images(std::vector<token_id>& tokens, const arguments& args,
                                       const detail::found_model& model);

/// `default_sampling`, overridden by the sampling flags that were given.
sampling_options choose_sampling(const sampling_arguments& typed, const detail::sampling_advice& advised,
                                 const tokenizer& vocabulary, bool thinking_is_off);

}  // namespace strata::app
