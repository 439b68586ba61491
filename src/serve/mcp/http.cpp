// MCP's streamable HTTP transport: each message is a POST, which is answered with one message or with a
// stream of events.

#include <curl/curl.h>

#include <utility>

#include "codec/attachments.hpp"
#include "mcp/transport.hpp"
#include "strata/core/fail.hpp"

namespace strata::detail::serve::mcp {
namespace {

constexpr long connect_seconds = 10;
constexpr long farewell_seconds = 2;
constexpr const char* session_header = "Mcp-Session-Id";

/// Encodes text that is not safe in a header as "=?base64?...?=", as MCP specifies.
std::string header_value(const std::string& text) {
  if (is_printable_ascii(text) && !text.starts_with(' ') && !text.ends_with(' ') && !text.starts_with("=?"))
    return text;
  return "=?base64?" + to_base64(text) + "?=";
}

/// One HTTP request through libcurl. It follows no redirects, which would send the user's headers, and any
/// credentials in them, to another address.
class request {
 public:
  request(const std::string& url, const named_values& headers) {
    if (handle_ == nullptr) fail("libcurl cannot start; check its installation");
    for (const auto& [name, value] : headers) {
      const std::string line = value.empty() ? name + ';' : fmt::format("{}: {}", name, value);
      headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
    }
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_USERAGENT, "strata");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, connect_seconds);
  }

  template <class T>
  void set(CURLoption option, T value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  /// Runs the request. `take` is called with each piece of the body, and periodically with an empty piece,
  /// until it returns true. It may throw.
  void perform(std::function<bool(std::string_view)> take) {
    take_ = std::move(take);
    set(CURLOPT_WRITEDATA, this);
    set(
        CURLOPT_WRITEFUNCTION, +[](char* bytes, std::size_t /*always one*/, std::size_t size, void* self) {
          return static_cast<request*>(self)->wants_more({bytes, size}) ? size : 0;
        });
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFODATA, this);
    set(
        CURLOPT_XFERINFOFUNCTION, +[](void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
          return static_cast<request*>(self)->wants_more({}) ? 0 : 1;
        });
    const CURLcode code = curl_easy_perform(handle_.get());
    if (exception_) std::rethrow_exception(exception_);
    if (code != CURLE_OK && !satisfied_)
      fail("the connection failed ({}); check that it runs, and its url", curl_easy_strerror(code));
  }

  long status() const {
    long status = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  /// A header of the response, or an empty string.
  std::string header(const char* name) const {
    curl_header* found = nullptr;
    return curl_easy_header(handle_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value
                                                                                           : "";
  }

 private:
  /// Calls `take_` from a libcurl callback. An exception must not unwind through C code, so it is saved for
  /// `perform` to rethrow.
  bool wants_more(std::string_view bytes) {
    try {
      satisfied_ = satisfied_ || take_(bytes);
    } catch (...) {
      exception_ = std::current_exception();
      satisfied_ = true;
    }
    return !satisfied_;
  }

  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl_easy_init(), curl_easy_cleanup};
  std::function<bool(std::string_view)> take_;
  std::exception_ptr exception_;
  bool satisfied_ = false;
};

/// Extracts the data of each server-sent event from a stream of bytes.
class event_reader {
 public:
  /// Returns true once `on_message` has accepted a message as the awaited one.
  bool feed(std::string_view bytes, const listener& on_message) {
    lines_.bytes() += bytes;
    while (const auto line = lines_.next()) {
      if (line->starts_with("data:")) data_.append(*line, 5).push_back('\n');
      check_size(data_.size());
      if (line->empty() && !data_.empty() && on_message(std::exchange(data_, {}))) return true;
    }
    return false;
  }

 private:
  line_reader lines_;
  std::string data_;
};

[[noreturn]] void explain_failure(const request& post) {
  const long status = post.status();
  if (status < 300) fail("its reply held no answer; check that its url is that of an MCP server");
  if (status < 400) fail("it redirects to {:.200}; make that its url", post.header("Location"));
  if (status == 401 || status == 403)
    fail("it answered with HTTP status {}; check the Authorization among its headers", status);
  fail<refusal>("it answered with HTTP status {}; check its url and its log", status);
}

class http_transport final : public transport {
 public:
  explicit http_transport(const server_config& server) : url_(server.url), headers_(server.headers) {
    headers_["Accept"] = "application/json, text/event-stream";
    headers_["Content-Type"] = "application/json";
  }

  ~http_transport() override {
    if (session_lost_ || !headers_.contains(session_header)) return;
    try {
      request farewell(url_, headers_);
      farewell.set(CURLOPT_CUSTOMREQUEST, "DELETE");
      farewell.set(CURLOPT_TIMEOUT, farewell_seconds);
      farewell.perform([](std::string_view /*bytes*/) { return false; });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the session then expires by itself.
    }
  }

  void send(const message& outgoing, const listener& on_message, const watchdog& watch) override {
    named_values headers = headers_;
    for (const auto& [name, value] : outgoing.routing) headers[name] = header_value(value);
    request post(url_, headers);
    post.set(CURLOPT_POSTFIELDS, outgoing.text.c_str());

    bool answered = false;
    event_reader events;
    std::string body;
    post.perform([&](std::string_view bytes) {
      watch();
      if (bytes.empty()) return false;
      if (on_message && post.header("Content-Type").starts_with("text/event-stream"))
        return answered = events.feed(bytes, on_message);
      check_size(body.append(bytes).size());
      return false;
    });

    if (has_lost_session(post.status(), headers, watch)) {
      session_lost_ = true;
      // After a 5xx the server may have acted on the message, so the message must not be sent again.
      if (post.status() >= 500) fail("it answered with HTTP status {}; check its log", post.status());
      throw stale_connection("it keeps forgetting its session; check its log");
    }
    if (const std::string session = post.header(session_header); !session.empty() && post.status() < 300)
      headers_[session_header] = session;
    if (on_message ? !answered && !on_message(std::move(body)) : post.status() >= 300) explain_failure(post);
  }

 private:
  /// Whether `status` means that the server has forgotten our session. MCP specifies 404, but many servers
  /// use 400 or another status. Such a status could also be about the message itself, so it counts only if a
  /// ping gets the same.
  bool has_lost_session(long status, const named_values& headers, const watchdog& watch) {
    constexpr long too_many_requests = 429;
    if (status < 400 || status == too_many_requests || !headers.contains(session_header)) return false;
    if (status == 404) return true;
    const std::string text = fmt::format(R"({{"jsonrpc":"2.0","id":"ping-{}","method":"ping"}})", ++pings_);
    request ping(url_, headers);
    ping.set(CURLOPT_POSTFIELDS, text.c_str());
    ping.perform([&](std::string_view bytes) {
      watch();
      return !bytes.empty();
    });
    return ping.status() == status;
  }

  std::string url_;
  named_values headers_;
  int pings_ = 0;
  bool session_lost_ = false;
};

}  // namespace

std::unique_ptr<transport> open_http(const server_config& server) {
  return std::make_unique<http_transport>(server);
}

}  // namespace strata::detail::serve::mcp
