#pragma once

#include <string>
#include <vector>

#include "strata/os/child_process.hpp"
#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve::mcp {

/// A tool server: at `url` if that is not empty, and otherwise a program.
struct server_config {
  std::string name;
  command program;
  std::string url;
  named_values headers;
};

/// The servers that the file lists and has not disabled. Throws, naming the field, if one is wrong.
std::vector<server_config> parse_config(const std::string& text, const std::string& origin);

}  // namespace strata::detail::serve::mcp
