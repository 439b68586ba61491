#pragma once

// The server's options, declared once. Each is a flag, a key in the config file and an environment variable.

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
  bool open_browser = false;
};

struct server_setting {
  std::string_view name;  ///< Its flag, less the dashes.
  /// What it takes. "off|on" makes a switch, `--NAME` or `--no-NAME`, and ",..." at the end a list.
  std::string_view values;
  std::string_view fallback;  ///< Its default, as a user would type it. Empty if it has none.
  std::string_view help;
  /// Throws `usage_error` if `text` will not do.
  void (*parse)(std::string_view text, program_options& options);
};

/// Those that are the server's own: `engine_settings` and `default_settings` are offered beside them.
std::span<const server_setting> server_settings();

/// What the config file, the environment and the arguments ask for, each overriding the one before. Unset if
/// they asked only for help, which is then printed. Throws `usage_error`.
std::optional<program_options> read_options(std::span<const std::string> arguments);

}  // namespace strata::app
