#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>

#include "common/option_reader.hpp"

namespace strata::app {

/// A JSON config file, with every value turned into the text that would follow its flag.
struct config_file {
  /// `rewrite` may change the parsed JSON object before it is read. Throws `usage_error`, naming the file and
  /// the key.
  config_file(const std::filesystem::path& path, const std::function<void(nlohmann::json&)>& rewrite);

  std::filesystem::path base;          ///< The folder that its relative paths start from.
  std::vector<std::string> arguments;  ///< From `args`.
  std::vector<raw_option>
      keys;  ///< The keys of `sampling`, then the rest. Null and empty values are left out.
  std::map<std::string, std::string> variables;  ///< From `env`.
};

/// A config value as text. A list is joined by commas, and an object stays JSON.
std::string config_text(const nlohmann::json& value);

/// Reads a file of settings, and converts it to UTF-8 if it is in UTF-16. It does not check other bytes,
/// since an editor may have saved the comments in any encoding.
std::string read_settings_file(const std::filesystem::path& path);

/// Reads a JSON file as leniently as a config file (comments, UTF-16), and returns it as strict JSON. Throws,
/// naming the file.
std::string read_as_strict_json(const std::filesystem::path& path);

}  // namespace strata::app
