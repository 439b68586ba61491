#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace strata::app {

/// A config file, ours or Niko1221/Strata's, with every value as it would be typed after a flag.
struct config_file {
  struct item {
    std::string key, value;
    bool is_boolean = false;  ///< Its value is then "true" or "false".
  };

  /// Throws `usage_error`, naming the file and the key.
  explicit config_file(const std::filesystem::path& path);

  std::filesystem::path base;  ///< Where its relative paths start.
  bool theirs = false;         ///< It names an engine to start, or that engine's arguments.
  std::vector<std::string> arguments;
  std::vector<item> items;  ///< Those of `sampling` first. Null and empty values are left out.
  std::map<std::string, std::string> variables;
};

/// A JSON file that may be written as freely as a config file, as strict JSON. Throws, naming the file.
std::string read_as_strict_json(const std::filesystem::path& path);

}  // namespace strata::app
