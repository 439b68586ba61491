#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "mcp/client.hpp"
#include "strata/core/log.hpp"

namespace strata::detail::serve::mcp {

/// One tool server, on a thread of its own, which connects when there is work and again after a failure. Any
/// thread may call it, and no call waits for the server.
class tool_server {
 public:
  tool_server(server_config config, log_callback log);
  ~tool_server();

  const std::string& name() const { return config_.name; }

  /// Its name, state, problem and tools. Has the tools listed, if they never were or if `afresh`.
  json describe(bool afresh);

  /// Answers `out` when the tool has. Calls take turns, and one whose client leaves is cancelled. None is
  /// ever made twice.
  void call(std::string tool_name, json arguments, std::shared_ptr<responder> out);

  /// Lets several servers end at the same time.
  void begin_stopping();

 private:
  using task = std::function<void()>;

  void serve();
  task next_task();
  void list_tools(const watchdog& watch);
  tool find_tool(const std::string& tool_name, const watchdog& watch);
  /// Runs `work` on a live connection.
  void with_client(const watchdog& watch, const std::function<void(client&)>& work);
  void record_failure(const std::string& problem);
  void check_running() const;

  const server_config config_;
  const log_callback log_;
  std::unique_ptr<client> client_;  ///< The thread's alone.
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
