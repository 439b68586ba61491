#pragma once

// The transports that carry messages to an MCP tool server and back. They do not interpret the messages.

#include <optional>

#include "mcp/config.hpp"

namespace strata::detail::serve::mcp {

inline constexpr std::size_t largest_message = std::size_t{16} << 20;

/// The server had exited, or had forgotten our session, before it saw the message. It is safe to reconnect
/// and send the message again.
class stale_connection : public error {
 public:
  using error::error;
};

/// The server is reachable, but rejected the message.
class refusal : public error {
 public:
  using error::error;
};

struct message {
  std::string text;  ///< JSON on a single line.
  /// Parts of the message that the HTTP transport repeats in headers, for proxies. The values may be any
  /// text.
  named_values routing;
};

/// Receives a message from the server, and returns whether it was the awaited one. It may call `send`.
using listener = std::function<bool(std::string text)>;
/// Called at least once a second during a wait. It throws to end the wait.
using watchdog = std::function<void()>;

class transport {
 public:
  virtual ~transport() = default;

  /// Sends a message, and returns once `on_message` has accepted an answer. If `on_message` is empty, it
  /// returns as soon as the message is sent.
  virtual void send(const message& outgoing, const listener& on_message, const watchdog& watch) = 0;
};

std::unique_ptr<transport> open_stdio(const server_config& server);
std::unique_ptr<transport> open_http(const server_config& server);

/// Splits a stream of bytes into lines, which end in LF or CRLF.
class line_reader {
 public:
  std::string& bytes() { return bytes_; }

  /// The next complete line, if any. Throws if a line grows past `largest_message`.
  std::optional<std::string> next();

 private:
  std::string bytes_;
  std::size_t start_ = 0, searched_ = 0;
};

/// Throws if `bytes` exceeds `largest_message`.
void check_size(std::size_t bytes);

bool is_header_name(std::string_view text);
bool is_printable_ascii(std::string_view text);

}  // namespace strata::detail::serve::mcp
