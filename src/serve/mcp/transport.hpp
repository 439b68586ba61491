#pragma once

// How messages reach a tool server and come back. Nothing here knows what they say.

#include <optional>

#include "mcp/config.hpp"

namespace strata::detail::serve::mcp {

inline constexpr std::size_t largest_message = std::size_t{16} << 20;

/// The server had gone, or had forgotten us, before it saw the message. So it is safe to connect and send
/// again.
class stale_connection : public error {
 public:
  using error::error;
};

/// The server is there, and said no.
class refusal : public error {
 public:
  using error::error;
};

struct message {
  std::string text;  ///< On one line.
  /// What HTTP repeats in headers for proxies. The values may be any text.
  named_values routing;
};

/// Takes a message from the server, and says whether it was the awaited one. It may call `send`.
using listener = std::function<bool(std::string text)>;
/// Is called at least once a second during a wait, and throws to end it.
using watchdog = std::function<void()>;

class transport {
 public:
  virtual ~transport() = default;

  /// Returns once `on_message` has what it awaits or, if `on_message` is empty, once the message is sent.
  virtual void send(const message& outgoing, const listener& on_message, const watchdog& watch) = 0;
};

std::unique_ptr<transport> open_stdio(const server_config& server);
std::unique_ptr<transport> open_http(const server_config& server);

/// Cuts bytes into lines, which end in LF or CRLF.
class line_reader {
 public:
  std::string& bytes() { return bytes_; }

  /// The next whole line. Throws if one grows past `largest_message`.
  std::optional<std::string> next();

 private:
  std::string bytes_;
  std::size_t start_ = 0, searched_ = 0;
};

/// Throws if a message of this size is too large.
void check_size(std::size_t bytes);

bool is_header_name(std::string_view text);
bool is_printable_ascii(std::string_view text);

}  // namespace strata::detail::serve::mcp
