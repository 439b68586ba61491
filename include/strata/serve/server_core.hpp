#pragma once

#include "strata/serve/hooks.hpp"
#include "strata/serve/options.hpp"

namespace strata::detail::serve {

class job_builder;

/// A whole server except for its sockets: the models, the APIs, the metrics and the request log.
/// strata-server puts an HTTP transport in front of it, and `chat_server` calls it directly. Any thread may
/// call it.
class server_core {
 public:
  /// Finds the models, downloading them if necessary, but loads none. `hooks` must outlive this object.
  server_core(server_options options, server_hooks& hooks);
  ~server_core();

  /// Every route but the web app's and MCP's. The routes must not be used after this object is destroyed.
  route_table routes();
  const job_builder& builder() const;
  /// Whether any of the models has a vision tower.
  bool takes_pictures() const;

  /// Adds a line to the request log, without waiting for it to be written.
  void log(std::string line);
  /// Logs and counts a request that the transport or a handler refused.
  void log_refusal(const http_request& request, const http_error& problem);

  /// Loads the first model now, not at the first request, and waits for that. Returns false if a stop or an
  /// unload called the load off. If the load fails, this stops the server and throws.
  bool load();

  /// Refuses all new work. It does not wait.
  void begin_stop();
  /// Lets running requests go on for the grace period, fails the rest, and waits for lasting conversations to
  /// reach the disk. Returns false if a load is under way, which only the end of the process can interrupt.
  bool finish_stop();

 private:
  struct state;

  std::unique_ptr<state> state_;
};

}  // namespace strata::detail::serve
