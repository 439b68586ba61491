#pragma once

#include "codec/parsed_request.hpp"

namespace strata::detail::serve {

/// How a tool of OpenAI's Responses is known to the client. The model sees only functions with plain names.
struct tool_identity {
  std::string name;
  std::string space;       ///< Its namespace, if any.
  bool is_custom = false;  ///< It takes free text, which the model gives as its one argument, "input".
};

using tool_identities = std::map<std::string, tool_identity>;

/// Reads all of a request to /v1/responses but its input, and gives its tools by the model's names for them.
tool_identities read_response_request(parsed_request& asked, const field& body);

/// Adds one item of input to the conversation, and perhaps more tools.
void read_response_item(parsed_request& asked, tool_identities& tools, const field& item);

/// Last, since it may refer to the tools that items added.
void read_response_tool_choice(parsed_request& asked, const field& choice);

/// A custom tool's text as a call's arguments.
std::string custom_arguments(const std::string& input);

}  // namespace strata::detail::serve
