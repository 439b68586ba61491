#pragma once

// The table of strata-server's settings. Each is declared once, and is at the same time a flag, a key in the
// config file and an environment variable.

#include <span>
#include <string>

#include "strata/serve/options.hpp"

namespace strata::app {

namespace serve = detail::serve;

/// What the program is asked for, beyond what the library's server takes.
struct program_options : serve::server_options {
  /// Applies the default of every setting.
  program_options();

  std::filesystem::path mcp_config;
  std::vector<std::string> keys_from_file;  ///< `read_options` adds them to the network's keys.
  bool open_browser = false;
};

struct server_setting {
  std::string_view name;  ///< The flag without its leading dashes.
  /// The placeholder or choices for the value. "off|on" makes a switch, `--NAME` or `--no-NAME`. A
  /// placeholder that ends in ",..." takes a list.
  std::string_view values;
  std::string_view fallback;  ///< The default value, as a user would type it. Empty if there is none.
  std::string_view help;
  /// Stores the value in `options`. Throws `usage_error` if `text` is not a valid value.
  void (*parse)(std::string_view text, program_options& options);
};

/// The server's own settings. The program also offers `engine_settings` and `default_settings`.
std::span<const server_setting> server_settings();

/// Reads the config file, the environment and the arguments, each overriding the one before. Returns nothing
/// if they asked for the help or the version, which is then printed. Throws `usage_error`.
std::optional<program_options> read_options(std::span<const std::string> arguments);

}  // namespace strata::app
