#pragma once

// One HTTP/1.1 connection. Only transport.cpp includes this header, because Asio and Beast are slow to
// compile.

#include <fmt/core.h>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>
#include <list>

#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"
#include "strata/serve/http/access_control.hpp"
#include "strata/serve/http/handler_pool.hpp"
#include "strata/serve/http/response_channel.hpp"

namespace strata::app {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using namespace detail::serve;

class connection;

/// The state that all the connections of a server share.
struct shared_state {
  network_options options;
  refusal_listener on_refusal;
  std::unique_ptr<const access_control> access;
  /// Ordered by their last request: the connection that has been idle longest comes first.
  std::list<connection*> connections;
  bool closing = false;
};

/// One client's socket. It reads the client's requests one after another and sends each response. Only the
/// I/O thread uses it.
class connection : public std::enable_shared_from_this<connection> {
 public:
  connection(asio::io_context& io, asio::ip::tcp::socket socket, shared_state& shared, handler_pool& handlers)
      : io_(io),
        socket_(std::move(socket)),
        shared_(shared),
        handlers_(handlers),
        place_(shared.connections.insert(shared.connections.end(), this)) {}
  connection(const connection&) = delete;
  connection& operator=(const connection&) = delete;
  ~connection() {
    if (socket_.is_open()) shared_.connections.erase(place_);
  }

  /// Serves requests until the connection ends. Socket errors are thrown.
  asio::awaitable<void> run() {
    socket_.set_option(asio::ip::tcp::no_delay(true));
    for (bool again = true; again && !shared_.closing;) again = co_await serve_one_request();
    // Closing a socket that has unread bytes resets it, and the client might never see the error response. So
    // stop sending, and discard input until the client closes or the deadline passes.
    socket_.shutdown(asio::ip::tcp::socket::shutdown_send);
    close_after(shared_.options.header_timeout);
    while (!shared_.closing) {
      input_.clear();
      co_await receive();
    }
  }

  /// Whether a request is being answered.
  bool busy() const { return channel_ != nullptr; }

  void close() {
    if (!socket_.is_open()) return;
    shared_.connections.erase(place_);
    error_code ignored;
    std::ignore = socket_.close(ignored);
    deadline_.cancel();
    wakeup_.cancel();
    if (channel_) channel_->abandon();
  }

 private:
  using request_parser = http::request_parser<http::string_body>;

  static constexpr std::size_t largest_header = 64 * detail::kib;
  static constexpr std::size_t read_size = 16 * detail::kib;

  /// How the response to the current request is sent.
  struct framing {
    bool headers_only = false, can_chunk = true, keep_open = false;
    named_values headers;
  };

  /// Reads and answers one request. Returns whether the connection stays open for another.
  asio::awaitable<bool> serve_one_request() {
    framing_ = {};
    request_parser parser;
    const auto request = std::make_shared<received_request>();
    admission verdict;
    try {
      co_await read_header(parser);
      describe(parser, *request);
      verdict = shared_.access->admit(*request, !parser.is_done());
      framing_.headers = std::move(verdict.headers);
      request->key = std::move(verdict.key);
      if (!verdict.answer) co_await read_body(parser, *request);
      framing_.keep_open = parser.is_done() && parser.keep_alive();
    } catch (const http_error& problem) {
      verdict.refuse(problem, request->path);
    }
    if (verdict.refusal) shared_.on_refusal(*request, *verdict.refusal);

    channel_ = std::make_shared<response_channel>([&io = io_, weak = weak_from_this()] {
      asio::post(io, [weak] {
        if (const auto self = weak.lock()) self->on_channel_update();
      });
    });
    if (verdict.answer)
      channel_->send(std::move(*verdict.answer));
    else
      handlers_.run(*verdict.target, request, channel_);
    co_await send_response();
    co_return framing_.keep_open;
  }

  asio::awaitable<void> read_header(request_parser& parser) {
    parser.header_limit(largest_header);
    parser.body_limit(std::numeric_limits<std::uint64_t>::max());
    close_after(shared_.options.stall_timeout);
    if (input_.size() == 0) co_await receive();
    close_after(shared_.options.header_timeout);
    for (feed(parser); !parser.is_header_done(); feed(parser)) co_await receive();
    shared_.connections.splice(shared_.connections.end(), shared_.connections, place_);
  }

  void describe(const request_parser& parser, received_request& request) {
    const auto& message = parser.get();
    framing_.headers_only = message.method() == http::verb::head;
    framing_.can_chunk = message.version() >= 11;
    request.method = framing_.headers_only ? std::string("GET") : std::string(message.method_string());
    request.set_target(message.target());
    for (const auto& field : message)
      request.headers.emplace(detail::lower_case(field.name_string()), field.value());
  }

  asio::awaitable<void> read_body(request_parser& parser, received_request& request) {
    check_size(parser.content_length().value_or(0));
    if (!parser.is_done() && detail::lower_case(request.header("expect")) == "100-continue")
      co_await transmit("HTTP/1.1 100 Continue\r\n\r\n");
    std::string& body = parser.get().body();
    parser.eager(true);
    for (feed(parser); !parser.is_done(); feed(parser)) {
      check_size(body.size() + input_.size());
      handlers_.account_for(request, body.size());
      close_after(shared_.options.stall_timeout);
      co_await receive();
    }
    check_size(body.size());
    request.body = std::move(body);
  }

  void check_size(std::uint64_t body_bytes) const {
    if (body_bytes <= shared_.options.max_body) return;
    throw http_error(413, fmt::format("the body is larger than {}; send less, or raise --max-body",
                                      detail::format_bytes(shared_.options.max_body)));
  }

  /// Passes the received bytes to the parser. Throws `http_error` for oversized headers or malformed HTTP.
  void feed(request_parser& parser) {
    error_code problem;
    if (!parser.is_done() && input_.size() > 0) input_.consume(parser.put(input_.data(), problem));
    if (problem == http::error::header_limit || input_.size() > largest_header + 2 * read_size)
      throw http_error(431, "the headers are larger than 64 KiB; send fewer");
    if (problem && problem != http::error::need_more)
      throw http_error(
          400, fmt::format("the request is not HTTP/1.1 ({}); use an http:// address", problem.message()));
  }

  asio::awaitable<void> send_response() {
    clear_deadline();
    watch_for_disconnect();
    wakeup_.expires_after(shared_.options.keep_alive);
    bool chunked = false;
    for (bool ended = false; !ended;) {
      response_channel::delivery next = channel_->take();
      ended = next.ended;
      std::string bytes;
      if (next.head) {
        chunked = next.streams && framing_.can_chunk;
        bytes = header_of(*next.head, next.streams);
        if (!next.streams) next.text = std::move(next.head->body);
      }
      if (framing_.headers_only) {
        next.text = {};
        chunked = false;
      }
      if (ended || !bytes.empty() || !next.text.empty()) {
        do {
          const std::string piece = next.text.take();
          bytes += chunked ? chunks_of(piece, ended && next.text.empty()) : piece;
          co_await transmit(bytes);
          bytes.clear();
        } while (!next.text.empty());
        wakeup_.expires_after(shared_.options.keep_alive);
      } else {
        co_await await_wakeup();
        if (std::chrono::steady_clock::now() < wakeup_.expiry()) continue;
        channel_->send_keep_alive();
        wakeup_.expires_after(shared_.options.keep_alive);
      }
    }
    std::exchange(channel_, nullptr)->abandon();
    socket_.cancel();
    while (watching_) co_await await_wakeup();
  }

  std::string header_of(const http_response& response, bool streams) {
    if (shared_.closing || (streams && !framing_.can_chunk)) framing_.keep_open = false;
    named_values fields = response.headers;
    fields.merge(framing_.headers);
    fields.emplace("Cache-Control", "no-store");
    fields.emplace("X-Content-Type-Options", "nosniff");
    fields["Connection"] = framing_.keep_open ? "keep-alive" : "close";
    if (response.status == 429) fields.emplace("Retry-After", "2");
    if (response.status != 204 && response.status != 304) {
      fields["Content-Type"] = response.content_type;
      if (!streams) fields["Content-Length"] = std::to_string(response.body.size());
      if (streams && framing_.can_chunk) fields["Transfer-Encoding"] = "chunked";
    }
    const std::string_view reason = http::obsolete_reason(http::int_to_status(response.status));
    std::string header = fmt::format("HTTP/1.1 {} {}\r\n", response.status, reason);
    for (const auto& [name, value] : fields) header += fmt::format("{}: {}\r\n", name, value);
    return header + "\r\n";
  }

  static std::string chunks_of(const std::string& text, bool last) {
    return (text.empty() ? "" : fmt::format("{:x}\r\n{}\r\n", text.size(), text)) + (last ? "0\r\n\r\n" : "");
  }

  /// Keeps a read pending while the response is produced, since only a read reveals that the client has
  /// disconnected. Any bytes that arrive instead are buffered for the next request.
  void watch_for_disconnect() {
    if (input_.size() > largest_header) return;
    watching_ = true;
    socket_.async_read_some(input_.prepare(read_size),
                            [self = shared_from_this()](error_code problem, std::size_t bytes) {
                              self->watching_ = false;
                              self->input_.commit(bytes);
                              if (!self->busy())
                                self->wakeup_.cancel();
                              else if (problem)
                                self->close();
                              else
                                self->watch_for_disconnect();
                            });
  }

  void on_channel_update() {
    if (channel_ && channel_->abandoned()) close();
    wakeup_.cancel();
  }

  /// Suspends until `wakeup_` expires or is cancelled, which signals new output or a closed socket.
  asio::awaitable<void> await_wakeup() {
    error_code cancelled;
    if (socket_.is_open()) co_await wakeup_.async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
    require_open();
  }

  asio::awaitable<void> receive() {
    const std::size_t bytes =
        co_await socket_.async_read_some(input_.prepare(read_size), asio::use_awaitable);
    input_.commit(bytes);
    require_open();
  }

  asio::awaitable<void> transmit(std::string_view bytes) {
    while (!bytes.empty()) {
      close_after(shared_.options.stall_timeout);
      const std::size_t sent = co_await socket_.async_write_some(asio::buffer(bytes), asio::use_awaitable);
      bytes.remove_prefix(sent);
    }
    clear_deadline();
  }

  void require_open() const {
    if (!socket_.is_open()) throw boost::system::system_error(asio::error::operation_aborted);
  }

  /// Closes the connection after `time`, unless the deadline is replaced or cleared first.
  void close_after(duration time) {
    deadline_.expires_after(time);
    deadline_.async_wait([weak = weak_from_this()](error_code /*cancelled*/) {
      const auto self = weak.lock();
      if (self && self->deadline_.expiry() <= std::chrono::steady_clock::now()) self->close();
    });
  }

  void clear_deadline() { deadline_.expires_at(std::chrono::steady_clock::time_point::max()); }

  asio::io_context& io_;
  asio::ip::tcp::socket socket_;
  shared_state& shared_;
  handler_pool& handlers_;
  std::list<connection*>::iterator place_;
  asio::steady_timer deadline_{io_}, wakeup_{io_};
  boost::beast::flat_buffer input_;
  framing framing_;
  std::shared_ptr<response_channel> channel_;
  bool watching_ = false;
};

}  // namespace strata::app
