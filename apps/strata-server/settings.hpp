#pragma once

// The server's options, declared once. Each is a flag, a key in the config file and an environment variable.

#include <chrono>
#include <map>
#include <span>
#include <string>

#include "api/defaults.hpp"
#include "strata/kv/prefix_cache.hpp"
#include "strata/options.hpp"

namespace strata::app {

using duration = std::chrono::milliseconds;

struct network_options {
  std::string host;
  int port = 0;
  bool allow_keyless = false;
  std::vector<std::string> keys, allowed_hosts, cors_origins, trusted_origins;
  std::uint64_t max_body = 0;
  int max_connections = 0;
  duration header_timeout{}, stall_timeout{}, keep_alive{};
};

/// When the model comes and goes.
struct life_options {
  bool lazy = false, prevent_sleep = false;
  duration idle_unload{}, start_timeout{}, shutdown_grace{};
  int max_queue = 0;
  int replicas = 0;
  std::string before_load;
  std::uint64_t least_free_vram = 0;
  std::optional<std::uint64_t> vram_reserve;
};

struct server_options {
  /// Every setting has its default.
  server_options();

  std::string model, model_name, chat_template;
  std::vector<std::string> aliases;
  network_options network;
  life_options life;
  engine_options engine;
  std::vector<int> aux_cpus;
  detail::prefix_cache_options conversations;
  request_defaults defaults;
  std::filesystem::path config, slot_folder, mcp_config;
  bool open_browser = false;

  /// The text of each setting that was given, by its flag.
  std::map<std::string, std::string> given;
};

struct server_setting {
  std::string_view name;  ///< Its flag, less the dashes.
  /// What it takes. "off|on" makes a switch, `--NAME` or `--no-NAME`, and ",..." at the end a list.
  std::string_view values;
  std::string_view fallback;  ///< Its default, as a user would type it. Empty if it has none.
  std::string_view help;
  /// Throws `usage_error` if `text` will not do.
  void (*parse)(std::string_view text, server_options& options);
};

/// An API key without the white space and invisible characters that a file or a paste can leave around it.
std::string_view bare_key(std::string_view key);

/// Where `--conversation-folder auto` keeps conversations. Empty if the user has no cache folder.
std::filesystem::path auto_conversation_folder();

/// Such as "0.1.0".
std::string_view server_version();

/// Those that are the server's own: `engine_settings` and `default_settings` are offered beside them.
std::span<const server_setting> server_settings();

/// What the config file, the environment and the arguments ask for, each overriding the one before. Unset if
/// they asked only for help, which is then printed. Throws `usage_error`.
std::optional<server_options> read_options(std::span<const std::string> arguments);

}  // namespace strata::app
