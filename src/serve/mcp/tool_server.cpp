#include "mcp/tool_server.hpp"

#include <fmt/core.h>

namespace strata::detail::serve::mcp {
namespace {

constexpr int start_seconds = 120;  // npx and uvx may download the server first.
constexpr int call_seconds = 600;
constexpr std::size_t most_waiting = 16;

}  // namespace

tool_server::tool_server(server_config config, log_callback log)
    : config_(std::move(config)), log_(std::move(log)), thread_([this] { serve(); }) {}

tool_server::~tool_server() {
  begin_stopping();
  thread_.join();
}

void tool_server::begin_stopping() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  wake_.notify_one();
}

json tool_server::describe(bool afresh) {
  const std::lock_guard lock(mutex_);
  if (!listing_ && (afresh || (!tools_ && problem_.empty()))) {
    listing_ = true;
    wake_.notify_one();
    tasks_.emplace_back([this] {
      try {
        list_tools([this] { check_running(); });
      } catch (const std::exception& problem) {
        record_failure(problem.what());
      }
      const std::lock_guard done(mutex_);
      listing_ = false;
    });
  }
  json tools = json::array();
  if (tools_)
    for (const tool& each : *tools_)
      tools.push_back(
          {{"name", each.name}, {"description", each.description}, {"parameters", each.parameters}});
  const char* settled = tools_ ? "ready" : "failed";
  return {{"name", name()},
          {"state", listing_ ? "connecting" : settled},
          {"problem", problem_},
          {"tools", std::move(tools)}};
}

void tool_server::call(std::string tool_name, json arguments, std::shared_ptr<responder> out) {
  const auto client_left = std::make_shared<std::atomic<bool>>(false);
  out->when_client_leaves([client_left] { *client_left = true; });
  const watchdog wanted = [this, client_left] {
    check_running();
    if (*client_left) throw interruption("the call was cancelled");
  };

  const std::lock_guard lock(mutex_);
  if (tasks_.size() >= most_waiting)
    throw http_error(429, fmt::format("{} calls wait for '{}'; try again later", most_waiting, name()));
  wake_.notify_one();
  tasks_.emplace_back([this, wanted, tool_name = std::move(tool_name), arguments = std::move(arguments),
                       out = std::move(out)] {
    try {
      const tool which = find_tool(tool_name, wanted);
      with_client(wanted, [&](client& server) {
        const tool_result result = server.call(which, arguments, with_deadline(call_seconds, wanted));
        out->send(json_response(
            {{"text", result.text}, {"pictures", result.pictures}, {"is_error", result.is_error}}));
      });
    } catch (const http_error& wrong) {
      out->send(plain_error(wrong));
    } catch (const std::exception& problem) {
      out->send(plain_error({502, fmt::format("the tool server '{}': {}", name(), problem.what())}));
    }
  });
}

void tool_server::serve() {
  while (const task work = next_task()) work();
  client_.reset();
}

tool_server::task tool_server::next_task() {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
  if (stopping_) return {};
  task work = std::move(tasks_.front());
  tasks_.pop_front();
  return work;
}

void tool_server::list_tools(const watchdog& watch) {
  with_client(watch, [&](client& server) {
    std::vector<tool> tools = server.list_tools(with_deadline(start_seconds, watch));
    const std::lock_guard lock(mutex_);
    tools_ = std::move(tools);
    problem_.clear();
  });
}

tool tool_server::find_tool(const std::string& tool_name, const watchdog& watch) {
  // Only this thread changes the list, so it may read it unlocked.
  if (!tools_) list_tools(watch);
  if (tools_)
    for (const tool& each : *tools_)
      if (each.name == tool_name) return each;
  throw http_error(404, fmt::format("'{}' has no tool '{:.100}'; see /mcp for its tools", name(), tool_name));
}

void tool_server::with_client(const watchdog& watch, const std::function<void(client&)>& work) {
  for (bool last_try = !client_;; last_try = true) {
    watch();
    if (!client_) client_ = std::make_unique<client>(config_, with_deadline(start_seconds, watch));
    try {
      return work(*client_);
    } catch (const refusal&) {
      throw;
    } catch (const interruption&) {
      throw;
    } catch (const stale_connection&) {
      client_.reset();
      if (last_try) throw;
    } catch (const std::exception&) {
      client_.reset();
      throw;
    }
  }
}

void tool_server::record_failure(const std::string& problem) {
  if (!stopping_) log_(fmt::format("The tool server '{}' failed: {}", name(), problem));
  const std::lock_guard lock(mutex_);
  tools_.reset();
  problem_ = problem;
}

void tool_server::check_running() const {
  if (stopping_) throw interruption("Strata is stopping; start it again");
}

}  // namespace strata::detail::serve::mcp
