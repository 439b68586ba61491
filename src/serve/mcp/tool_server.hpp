#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "mcp/client.hpp"
#include "strata/core/log.hpp"

namespace strata::detail::serve::mcp {

/// Manages one MCP tool server from a dedicated thread, which connects on first use and reconnects after a
/// failure. Any thread may call it, and no call waits for the tool server.
class tool_server {
 public:
  tool_server(server_config config, log_callback log);
  ~tool_server();

  const std::string& name() const { return config_.name; }

  /// The server's name, state, last error and tools, as JSON. It starts listing the tools in the background
  /// if that has never been tried, or if `afresh` is set.
  json describe(bool afresh);

  /// Queues a tool call, whose result is sent to `out`. Calls run one at a time. A call is cancelled if its
  /// client disconnects, and is never run twice.
  void call(std::string tool_name, json arguments, std::shared_ptr<responder> out);

  /// Tells the thread to stop without waiting for it, so that several servers can shut down in parallel.
  void begin_stopping();

 private:
  using task = std::function<void()>;

  void serve();
  task next_task();
  void list_tools(const watchdog& watch);
  tool find_tool(const std::string& tool_name, const watchdog& watch);
  /// Runs `work` on a live connection, reconnecting once if the old one has gone stale.
  void with_client(const watchdog& watch, const std::function<void(client&)>& work);
  void record_failure(const std::string& problem);
  void check_running() const;

  const server_config config_;
  const log_callback log_;
  std::unique_ptr<client> client_;  ///< Used only by `thread_`.
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<task> tasks_;
  std::optional<std::vector<tool>> tools_;
  std::string problem_;
  bool listing_ = false;

  std::thread thread_;
};

}  // namespace strata::detail::serve::mcp
