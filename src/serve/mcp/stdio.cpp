// MCP's stdio transport: the tool server is a child process, and each message is one line.

#include "mcp/transport.hpp"
#include "strata/core/fail.hpp"

namespace strata::detail::serve::mcp {
namespace {

using namespace std::chrono_literals;

class stdio_transport final : public transport {
 public:
  explicit stdio_transport(const server_config& server) : process_(server.program) {}

  void send(const message& outgoing, const listener& on_message, const watchdog& watch) override {
    if (on_message && has_answered_) check_still_there();
    unsent_ += outgoing.text + '\n';
    while (on_message ? !deliver_lines(on_message) : !unsent_.empty()) {
      watch();
      if (!process_.exchange(unsent_, lines_.bytes(), 100ms))
        fail("its program ended; see the server's log for what it said");
    }
  }

 private:
  /// Throws `stale_connection` if the process has exited. Its end of file shows only after all that it has
  /// written since its last answer, so that is read first.
  void check_still_there() {
    std::string& unread = lines_.bytes();
    std::size_t before = 0;
    do {
      before = unread.size();
      if (!process_.exchange(unsent_, unread, 0ms))
        throw stale_connection("its program keeps ending; see the server's log for what it said");
    } while (unread.size() > before && unread.size() < largest_message);
  }

  bool deliver_lines(const listener& on_message) {
    while (auto line = lines_.next())
      if (on_message(std::move(*line))) return has_answered_ = true;
    return false;
  }

  child_process process_;
  std::string unsent_;
  line_reader lines_;
  bool has_answered_ = false;
};

}  // namespace

std::unique_ptr<transport> open_stdio(const server_config& server) {
  return std::make_unique<stdio_transport>(server);
}

}  // namespace strata::detail::serve::mcp
