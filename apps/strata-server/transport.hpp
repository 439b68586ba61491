#pragma once

#include "strata/serve/http/access_control.hpp"

namespace strata::app {

/// An HTTP/1.1 server with one I/O thread, which never blocks on a handler.
class http_server {
 public:
  /// Binds the port, or throws. `on_signal` is called for the first signal to stop, such as Ctrl-C; a second
  /// signal ends the process. The server's threads are pinned to `cpus`, unless that is empty.
  http_server(const detail::serve::network_options& options, std::vector<int> cpus,
              std::function<void()> on_signal, const detail::serve::refusal_listener& on_refusal);
  /// Sends what is ready to be sent, closes every connection, and waits for the handlers.
  ~http_server();

  /// Such as "http://127.0.0.1:8080". A wildcard address is shown as the loopback address.
  std::string url() const;
  /// Whether it listens on an address that other machines can reach.
  bool is_public() const;

  /// Starts accepting connections, and returns. Call it once.
  void serve(detail::serve::route_table routes);

 private:
  class listener;

  std::unique_ptr<listener> listener_;
};

}  // namespace strata::app
