#pragma once

// One HTTP request and its reply, as handlers see them: with no sockets.

#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "strata/core/error.hpp"
#include "strata/serve/http/lazy_text.hpp"

namespace strata::detail::serve {

using named_values = std::map<std::string, std::string, std::less<>>;

struct http_request {
  std::string method;    ///< HEAD arrives as GET.
  std::string path;      ///< Decoded, with no query and no slash at the end, but for "/".
  named_values query;    ///< Decoded.
  named_values headers;  ///< Their names are in lower case.
  std::string body;
  std::string key;  ///< A digest of the API key that let it in. Empty if it needed none.

  /// Empty if there is none.
  std::string_view header(std::string_view lower_case_name) const;
  std::string_view parameter(std::string_view name) const;

  /// The body. Throws `http_error` (400) unless it is a JSON object that nests at most 128 deep and holds at
  /// most two million values, and none of whose objects has more than about 20,000 keys.
  nlohmann::ordered_json json() const;
};

/// Part of a URL, with each "%XX" made a byte.
std::string percent_decoded(std::string_view text);

struct http_response {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  named_values headers;
  lazy_text long_body{};  ///< In place of `body`, for one that is too large to hold.
};

/// Never throws for text that is not UTF-8: it is mended.
http_response json_response(const nlohmann::ordered_json& body, int status = 200);

/// A failure that knows its HTTP status.
class http_error : public error {
 public:
  http_error(int status, const std::string& message, std::string code = "")
      : error(message), status_(status), code_(std::move(code)) {}

  /// Any exception as one of these: a `usage_error` is 400, want of memory 503, a full disk 507, others 500.
  static http_error from(const std::exception_ptr& problem);

  int status() const { return status_; }
  /// For programs, such as "context_length_exceeded". May be empty.
  const std::string& code() const { return code_; }

 private:
  int status_;
  std::string code_;
};

/// Hears of each request that is refused, on any thread. It must not wait.
using refusal_listener = std::function<void(const http_request& request, const http_error& problem)>;

/// {"error": {"type", "message", "code"}}, which is also OpenAI's shape.
http_response plain_error(const http_error& problem);

/// The way back to one client: either `send`, or `begin_stream`, any number of `write`, and `end_stream`.
/// Any thread may call it, and no call waits or fails. Calls that come after the end, or after the client has
/// left, do nothing. Dropping the last pointer to one that has not ended sends a 500, or ends its stream.
class responder {
 public:
  virtual ~responder() = default;

  virtual void send(http_response reply) = 0;

  /// Sends status 200 and the headers.
  virtual void begin_stream(std::string content_type = "text/event-stream; charset=utf-8") = 0;
  /// Text is never interleaved with another call's. A client that falls 16 MiB behind is dropped.
  virtual void write(lazy_text text) = 0;
  virtual void end_stream() = 0;

  /// Has `action` called whenever the stream has been silent for a few seconds. It must not wait.
  virtual void when_silent(std::function<void()> action) = 0;

  /// Has `action` called if the client leaves before the end; at once if it has left. It runs on any thread
  /// and must not wait. There may be several, and all are dropped at the end.
  virtual void when_client_leaves(std::function<void()> action) = 0;
};

/// Runs on a worker thread, beside others. It may keep `out` and answer later. What it throws goes to the
/// client through the route's `shape_error`, unless a reply has begun.
using handler = std::function<void(const http_request& request, const std::shared_ptr<responder>& out)>;

struct route {
  std::string method;
  std::string path;  ///< With a '*' at the end, every path that starts so.
  handler handle;
  /// Also shapes the server's own refusals on this route, such as 401 and 413.
  http_response (*shape_error)(const http_error&) = plain_error;
  bool needs_key = true;
  /// It takes microseconds and never waits, so it runs on the I/O thread even while all workers are busy.
  bool instant = false;
  /// It changes the server, and may take long. It has threads of its own, and takes only JSON, and only from
  /// trusted pages.
  bool controls = false;
};

using route_table = std::vector<route>;

}  // namespace strata::detail::serve
