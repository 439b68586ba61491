#pragma once

#include "strata/serve/http/access_control.hpp"

namespace strata::app {

/// HTTP/1.1 on one thread, which never waits for a handler.
class http_server {
 public:
  /// Takes the port, or throws. `on_signal` hears the first request to stop, such as Ctrl-C; the second ends
  /// the process. The server's threads keep to `cpus`, if there are any.
  http_server(const detail::serve::network_options& options, std::vector<int> cpus,
              std::function<void()> on_signal, const detail::serve::refusal_listener& on_refusal);
  /// Sends what is ready to be sent, closes every connection, and waits for the handlers.
  ~http_server();

  /// Such as "http://127.0.0.1:8080", with loopback standing in for an address that means any.
  std::string url() const;
  /// Whether other machines can reach it.
  bool is_public() const;

  /// Starts to answer. Call it once.
  void serve(detail::serve::route_table routes);

 private:
  class listener;

  std::unique_ptr<listener> listener_;
};

}  // namespace strata::app
