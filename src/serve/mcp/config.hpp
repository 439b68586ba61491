#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "exchange.hpp"
#include "strata/os/child_process.hpp"

namespace strata::app::mcp {

/// A tool server: at `url` if that is not empty, and otherwise a program.
struct server_config {
  std::string name;
  detail::command program;
  std::string url;
  named_values headers;
};

/// The servers that the file lists and has not disabled. Throws, naming the field, if one is wrong.
std::vector<server_config> read_config(const std::filesystem::path& file);

}  // namespace strata::app::mcp
