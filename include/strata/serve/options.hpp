#pragma once

// The options of a server. strata-server's settings.cpp has the help text and the default of each.

#include <chrono>
#include <map>
#include <string>

#include "strata/core/log.hpp"
#include "strata/kv/prefix_cache.hpp"
#include "strata/options.hpp"
#include "strata/serve/request_defaults.hpp"

namespace strata::detail::serve {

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

/// When each model is loaded and unloaded, how many replicas it has, and how many requests may wait.
struct pool_options {
  bool lazy = false, prevent_sleep = false;
  duration idle_unload{}, start_timeout{}, shutdown_grace{};
  int max_queue = 0;
  int replicas = 1;
  int most_loaded = 0;  ///< The most models that are loaded at once. 0: as many as fit.
  std::string before_load;
  std::uint64_t least_free_vram = 0;
  std::optional<std::uint64_t> vram_reserve;
};

struct server_options {
  std::string model, model_name, chat_template;
  std::vector<std::string> aliases;
  /// More models to offer. The name, the template and the aliases above are for `model` alone, which may be
  /// empty if there are others.
  std::vector<std::string> models;
  std::filesystem::path models_folder;
  network_options network;
  pool_options pool;
  engine_options engine;
  std::vector<int> aux_cpus;
  prefix_cache_options conversations;
  request_defaults defaults;
  std::filesystem::path config, slot_folder;
  /// Receives warnings and one line for each request, from any thread. It must not be empty.
  log_callback log = [](std::string_view /*line*/) {};

  /// The text of each setting that the user gave, by its name. GET /config shows it.
  std::map<std::string, std::string> given;
};

/// Such as "0.1.0".
std::string_view server_version();

}  // namespace strata::detail::serve
