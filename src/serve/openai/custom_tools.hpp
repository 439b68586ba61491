#pragma once

// OpenAI's custom tools, which take free text. The model sees each as a function of one string, "input".

#include "codec/parsed_request.hpp"
#include "codec/reply.hpp"

namespace strata::detail::serve {

/// Gives a tool that one parameter. If `grammar` has a "definition" and a "syntax", it describes them to the
/// model, and returns them.
std::optional<input_grammar> make_custom(chat::tool& offered, const field& grammar);

/// Wraps a custom tool's free text as the JSON arguments of a call.
std::string custom_arguments(const std::string& input);

/// The free text of a call to a custom tool. The model should pass it as "input", but a single string under
/// another name is accepted too. Any other arguments are returned as their JSON.
std::string custom_input_of(const reply_part& call);

}  // namespace strata::detail::serve
