#include "transport.hpp"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>

#include "common/console.hpp"
#include "connection.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"
#include "strata/os/cores.hpp"
#include "strata/os/process.hpp"

namespace strata::app {
namespace {

using namespace std::chrono_literals;
using tcp = asio::ip::tcp;

/// The memory budget for request bodies, as a multiple of the largest body allowed.
constexpr int largest_bodies = 8;

asio::awaitable<void> serve_connection(std::shared_ptr<connection> client) {
  try {
    co_await client->run();
  } catch (const boost::system::system_error&) {  // NOLINT(bugprone-empty-catch): the client disconnected.
  } catch (const std::exception& problem) {
    note(fmt::format("Dropped a connection: {}", problem.what()));
  }
  client->close();
}

}  // namespace

class http_server::listener {
 public:
  listener(const network_options& options, std::vector<int> cpus, std::function<void()> on_signal,
           const refusal_listener& on_refusal)
      : shared_{.options = options, .on_refusal = on_refusal},
        cpus_(std::move(cpus)),
        handlers_(largest_bodies * options.max_body, cpus_, on_refusal) {
    bind();
    if (is_public() && options.keys.empty() && !options.allow_keyless)
      detail::fail<usage_error>(
          "other machines can reach {}, and there is no key; set --api-key, or --allow-keyless",
          options.host);
#ifdef SIGHUP  // Stop when the terminal closes, unless nohup has set SIGHUP to be ignored.
    if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) signals_.add(SIGHUP);
#endif
    signals_.async_wait([this, on_signal = std::move(on_signal)](error_code cancelled, int /*signal*/) {
      if (cancelled) return;
      on_signal();
      await_second_signal();
    });
  }

  listener(const listener&) = delete;
  listener& operator=(const listener&) = delete;

  ~listener() {  // NOLINT(bugprone-exception-escape): only out of memory, at exit.
    if (!thread_.joinable()) return;
    asio::post(io_, [this] { wind_down(); });
    thread_.join();
  }

  bool is_public() const { return !address_.address().is_loopback(); }

  std::string url() const {
    const asio::ip::address address = address_.address();
    if (address.is_v6())
      return fmt::format("http://[{}]:{}", address.is_unspecified() ? "::1" : address.to_string(),
                         address_.port());
    return fmt::format("http://{}:{}", address.is_unspecified() ? "127.0.0.1" : address.to_string(),
                       address_.port());
  }

  void serve(route_table routes) {
    shared_.access = std::make_unique<access_control>(shared_.options, std::move(routes));
    for (tcp::acceptor* each : {&acceptor_, &ipv6_loopback_})
      if (each->is_open()) spawn(accept_all(*each));
    thread_ = std::thread([this] {
      pin_to_one_of(cpus_, 0);
      // Every streamed token wakes this thread. The OS would tend to run it on the core of the engine's main
      // thread, which would slow decoding.
      if (cpus_.empty()) detail::keep_this_thread_off(detail::physical_cores().front());
      io_.run();
    });
  }

 private:
  /// A second SIGINT or SIGTERM ends the process at once. A second SIGHUP does not, because a closing
  /// terminal may send several.
  void await_second_signal() {
    signals_.async_wait([this](error_code cancelled, int signal) {
      if (cancelled) return;
      if (signal == SIGINT || signal == SIGTERM) std::_Exit(EXIT_FAILURE);
      await_second_signal();
    });
  }

  void bind() {
    const network_options& options = shared_.options;
    try {
      // If the host name has several addresses, prefer IPv4, which clients are most likely to try.
      for (const auto& found : tcp::resolver(io_).resolve(options.host, std::to_string(options.port),
                                                          tcp::resolver::numeric_service)) {
        address_ = found.endpoint();
        if (address_.address().is_v4()) break;
      }
      listen(acceptor_, address_);
      address_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& problem) {
      detail::fail("cannot listen on {} port {} ({}); choose another --host or --port",
                   detail::quote(options.host), options.port, problem.code().message());
    }
    const asio::ip::address address = address_.address();
    if (address != asio::ip::address_v4::loopback() && address != asio::ip::address_v4::any()) return;
    try {  // Also listen on ::1, because many clients resolve "localhost" to it.
      listen(ipv6_loopback_, {asio::ip::address_v6::loopback(), address_.port()});
    } catch (const boost::system::system_error& problem) {
      ipv6_loopback_.close();
      // Any other failure means that the machine has no IPv6.
      if (problem.code() == asio::error::address_in_use)
        note(fmt::format("Warning: another program has port {} of ::1; give clients 127.0.0.1, not localhost",
                         address_.port()));
    }
  }

  static void listen(tcp::acceptor& acceptor, const tcp::endpoint& address) {
    acceptor.open(address.protocol());
    detail::keep_from_children(static_cast<std::intptr_t>(acceptor.native_handle()));
#ifndef _WIN32  // On Windows, SO_REUSEADDR would let two servers bind the same port.
    acceptor.set_option(tcp::acceptor::reuse_address(true));
#endif
    acceptor.bind(address);
    acceptor.listen();
  }

  void spawn(asio::awaitable<void> task) {
    asio::co_spawn(io_, std::move(task), [](const std::exception_ptr& problem) {
      if (problem) std::rethrow_exception(problem);
    });
  }

  asio::awaitable<void> accept_all(tcp::acceptor& acceptor) {
    asio::steady_timer pause(io_);
    while (!shared_.closing) {
      error_code problem;
      tcp::socket socket(io_);
      co_await acceptor.async_accept(socket, asio::redirect_error(asio::use_awaitable, problem));
      if (shared_.closing) break;
      if (!problem) {
        accept_connection(std::move(socket));
        continue;
      }
      if (problem == asio::error::no_descriptors) close_idlest();
      pause.expires_after(10ms);
      co_await pause.async_wait(asio::redirect_error(asio::use_awaitable, problem));
    }
  }

  void accept_connection(tcp::socket socket) {
    detail::keep_from_children(static_cast<std::intptr_t>(socket.native_handle()));
    const bool full = shared_.connections.size() >= static_cast<std::size_t>(shared_.options.max_connections);
    if (!full || close_idlest())
      return spawn(
          serve_connection(std::make_shared<connection>(io_, std::move(socket), shared_, handlers_)));
    const http_error busy(503, "every connection is busy; try again, or raise --max-connections");
    shared_.on_refusal({}, busy);
    const std::string body = plain_error(busy).body;
    const std::string refusal = fmt::format(
        "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\n"
        "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
        body.size(), body);
    error_code ignored;
    socket.write_some(asio::buffer(refusal), ignored);
  }

  /// Closes the connection that has been idle longest, so that clients who only hold connections open cannot
  /// keep others out. Returns false if all are busy.
  bool close_idlest() {
    const auto idlest = std::ranges::find_if_not(shared_.connections, &connection::busy);
    if (idlest == shared_.connections.end()) return false;
    (*idlest)->close();
    return true;
  }

  void wind_down() {
    shared_.closing = true;
    acceptor_.close();
    ipv6_loopback_.close();
    signals_.cancel();
    while (close_idlest()) {
    }
    close_the_rest(100);
  }

  /// Gives responses that are still being sent `chances` periods of 10 ms to finish, and then closes their
  /// connections.
  void close_the_rest(int chances) {
    while (chances == 0 && !shared_.connections.empty()) shared_.connections.front()->close();
    if (shared_.connections.empty()) return;
    timer_.expires_after(10ms);
    timer_.async_wait([this, chances](error_code /*never*/) { close_the_rest(chances - 1); });
  }

  shared_state shared_;
  asio::io_context io_{1};
  tcp::acceptor acceptor_{io_}, ipv6_loopback_{io_};
  tcp::endpoint address_;
  asio::signal_set signals_{io_, SIGINT, SIGTERM};
  asio::steady_timer timer_{io_};
  std::vector<int> cpus_;
  handler_pool handlers_;
  std::thread thread_;
};

http_server::http_server(const network_options& options, std::vector<int> cpus,
                         std::function<void()> on_signal, const refusal_listener& on_refusal)
    : listener_(std::make_unique<listener>(options, std::move(cpus), std::move(on_signal), on_refusal)) {}

http_server::~http_server() = default;

std::string http_server::url() const { return listener_->url(); }

bool http_server::is_public() const { return listener_->is_public(); }

void http_server::serve(route_table routes) { listener_->serve(std::move(routes)); }

}  // namespace strata::app
