#pragma once

// Parses the list of MCP tool servers, in the format that desktop chat apps use.

#include <string>
#include <vector>

#include "strata/os/child_process.hpp"
#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve::mcp {

/// How to reach a tool server: over HTTP if `url` is not empty, and otherwise by starting `program`.
struct server_config {
  std::string name;
  command program;
  std::string url;
  named_values headers;
};

/// The tool servers that the JSON `text` lists and has not disabled. If one is invalid, it throws an error
/// that names `origin` and the field.
std::vector<server_config> parse_config(const std::string& text, const std::string& origin);

}  // namespace strata::detail::serve::mcp
