#pragma once

// Parses the requests of OpenAI's Responses API.

#include "codec/parsed_request.hpp"

namespace strata::detail::serve {

/// How a client of the Responses API knows a tool. The model sees only plain functions with flattened names.
struct tool_identity {
  std::string name;
  std::string space;  ///< The tool's namespace, if any.
  /// A custom tool takes free text, which the model passes as the one argument "input".
  bool is_custom = false;
};

using tool_identities = std::map<std::string, tool_identity>;

/// Parses a /v1/responses request except for its input and its tool choice. Returns its tools, by the names
/// that the model sees.
tool_identities read_response_request(parsed_request& asked, const field& body);

/// Adds one input item to the conversation. An item may also add tools.
void read_response_item(parsed_request& asked, tool_identities& tools, const field& item);

/// Call this last, since the choice may name a tool that an input item added.
void read_response_tool_choice(parsed_request& asked, const field& choice);

}  // namespace strata::detail::serve
