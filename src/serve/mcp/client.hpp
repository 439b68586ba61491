#pragma once

#include <nlohmann/json.hpp>

#include "mcp/transport.hpp"

namespace strata::detail::serve::mcp {

using json = nlohmann::ordered_json;

struct tool {
  std::string name, description;
  json parameters = json::object();  ///< A JSON Schema.
};

/// As a model can read it.
struct tool_result {
  std::string text;
  bool is_error = false;
};

/// The Model Context Protocol over one connection, as far as tools go. It speaks the revisions that begin
/// with a handshake, and 2026-07-28, which has none. After any exception but a `refusal` or the watchdog's
/// own, the connection is of no more use.
class client {
 public:
  client(const server_config& server, const watchdog& watch);

  std::vector<tool> list_tools(const watchdog& watch);
  tool_result call(const tool& which, const json& arguments, const watchdog& watch);

 private:
  void handshake(const watchdog& watch);
  /// The result, or a `refusal`.
  json call_method(const std::string& method, json params, const watchdog& watch, named_values routing = {});
  /// Sends what gets no answer.
  void notify(json content, const watchdog& watch);
  void answer(const json& question, const watchdog& watch);
  void cancel_request(int id);
  message envelope(json content, named_values routing) const;

  std::unique_ptr<transport> transport_;
  std::string revision_;
  int last_id_ = 0;
};

/// What a watchdog throws.
class interruption : public error {
 public:
  using error::error;
};

/// Gives up after `seconds`, or when `other` does.
watchdog with_deadline(int seconds, watchdog other = [] {});

}  // namespace strata::detail::serve::mcp
