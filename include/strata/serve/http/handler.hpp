#pragma once

// HTTP requests, responses and routes as handlers see them, independent of any socket library.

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
  std::string method;  ///< HEAD arrives as GET.
  /// Percent-decoded, without the query, and without a trailing slash unless it is "/".
  std::string path;
  named_values query;    ///< Percent-decoded.
  named_values headers;  ///< The names are in lower case.
  std::string body;
  /// A digest of the request's API key. Empty if it carried no key that the server accepts.
  std::string key;

  /// These two return an empty string for a header or a query parameter that is missing.
  std::string_view header(std::string_view lower_case_name) const;
  std::string_view parameter(std::string_view name) const;

  /// Parses the body. Throws `http_error` (400) unless it is a JSON object that nests at most 128 deep, holds
  /// at most two million values, and has no object with more than about 20,000 keys.
  nlohmann::ordered_json json() const;
  /// The same, but keeps the result for the next call of `json`, which then need not parse.
  const nlohmann::ordered_json& peek_json() const;

  mutable std::shared_ptr<nlohmann::ordered_json> peeked{};  ///< Only for those two.
};

/// Decodes each "%XX" in a part of a URL.
std::string percent_decoded(std::string_view text);

struct http_response {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  named_values headers;
  lazy_text long_body{};  ///< Replaces `body` for a response that is too large to build in memory at once.
};

/// Bytes that are not valid UTF-8 become U+FFFD, so this never throws for bad text.
http_response json_response(const nlohmann::ordered_json& body, int status = 200);

/// An error with an HTTP status.
class http_error : public error {
 public:
  http_error(int status, const std::string& message, std::string code = "")
      : error(message), status_(status), code_(std::move(code)) {}

  /// Maps any exception to a status: 400 for a `usage_error`, 409 for a session file's name that is taken,
  /// 503 for lack of memory, 507 for a full disk, and otherwise 500.
  static http_error from(const std::exception_ptr& problem);

  int status() const { return status_; }
  /// A machine-readable code, such as "context_length_exceeded". May be empty.
  const std::string& code() const { return code_; }

 private:
  int status_;
  std::string code_;
};

/// Called for each request that is refused, on any thread. It must not block.
using refusal_listener = std::function<void(const http_request& request, const http_error& problem)>;

/// An error response of the form {"error": {"type", "message", "code"}}, which is also OpenAI's.
http_response plain_error(const http_error& problem);

/// Sends the response to one request. Call either `send`, or else `begin_stream`, any number of `write`, and
/// `end_stream`. Any thread may call it, and no call blocks or fails. Calls do nothing once the response has
/// ended or the client has disconnected. If the last pointer to an unfinished responder is dropped, it sends
/// a 500 or ends its stream.
class responder {
 public:
  virtual ~responder() = default;

  virtual void send(http_response reply) = 0;

  /// Sends status 200 and the headers.
  virtual void begin_stream(std::string content_type = "text/event-stream; charset=utf-8") = 0;
  /// The text of one call is never interleaved with another's. A client that falls 16 MiB behind is
  /// disconnected.
  virtual void write(lazy_text text) = 0;
  virtual void end_stream() = 0;

  /// Registers `action` to be called whenever the stream has been silent for the keep-alive interval. It must
  /// not block.
  virtual void when_silent(std::function<void()> action) = 0;

  /// Registers `action` to be called if the client disconnects before the response ends, or calls it at once
  /// if the client has already gone. It runs on any thread and must not block. Several may be registered; all
  /// are dropped when the response ends.
  virtual void when_client_leaves(std::function<void()> action) = 0;
};

/// Handles a request on a worker thread, concurrently with other handlers. It may keep `out` and respond
/// later. An exception is sent to the client through the route's `shape_error`, unless a response has begun.
using handler = std::function<void(const http_request& request, const std::shared_ptr<responder>& out)>;

struct route {
  std::string method;
  std::string path;  ///< A path that ends in '*' matches every path with that prefix.
  handler handle;
  /// Formats this route's errors, including those that the server itself raises, such as 401 and 413.
  http_response (*shape_error)(const http_error&) = plain_error;
  bool needs_key = true;
  /// Set for a handler that takes microseconds and never blocks. It runs on the I/O thread, and so answers
  /// even while all the worker threads are busy.
  bool instant = false;
  /// Set for a route that changes the server, such as /load, and may take long. Such routes have their own
  /// threads, take only JSON, and are not open to the origins in `cors_origins`.
  bool controls = false;
};

using route_table = std::vector<route>;

}  // namespace strata::detail::serve
