#pragma once

#include <nlohmann/json.hpp>

#include "mcp/transport.hpp"

namespace strata::detail::serve::mcp {

using json = nlohmann::ordered_json;

struct tool {
  std::string name, description;
  json parameters = json::object();  ///< A JSON Schema.
};

/// A tool's result, flattened to text for the model.
struct tool_result {
  std::string text;
  bool is_error = false;
  std::vector<std::string> pictures{};  ///< As `data:` URLs.
};

/// A Model Context Protocol client for one connection, limited to listing and calling tools. It speaks the
/// revisions that begin with a handshake, and 2026-07-28, which has none. After any exception other than a
/// `refusal` or one from the watchdog, the connection is unusable.
class client {
 public:
  client(const server_config& server, const watchdog& watch);

  std::vector<tool> list_tools(const watchdog& watch);
  tool_result call(const tool& which, const json& arguments, const watchdog& watch);

 private:
  void handshake(const watchdog& watch);
  /// Sends a JSON-RPC request and returns its result. Throws `refusal` if the server answers with an error.
  json call_method(const std::string& method, json params, const watchdog& watch, named_values routing = {});
  /// Sends a message that expects no answer.
  void notify(json content, const watchdog& watch);
  void answer(const json& question, const watchdog& watch);
  void cancel_request(int id);
  message envelope(json content, named_values routing) const;

  std::unique_ptr<transport> transport_;
  std::string revision_;
  int last_id_ = 0;
};

/// Thrown by a watchdog, for a timeout or a cancellation.
class interruption : public error {
 public:
  using error::error;
};

/// A watchdog that throws after `seconds`, or when `other` throws.
watchdog with_deadline(int seconds, watchdog other = [] {});

}  // namespace strata::detail::serve::mcp
