#include "strata/hub/http.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <exception>
#include <memory>

#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

constexpr long connect_seconds = 10;
constexpr long stall_seconds = 60;
constexpr long max_redirects = 10;
constexpr long buffer_bytes = 512L * 1024;

long status_of(CURL* handle) {
  long status = 0;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

bool is_success(long status) { return status == 200 || status == 206; }

/// Passes the body to the sink. It stores any exception for later, since one must not unwind through libcurl.
struct receiver {
  CURL* handle;
  const body_sink& sink;
  std::exception_ptr exception;

  static std::size_t take(char* bytes, std::size_t /*always one*/, std::size_t size, void* self) {
    auto& to = *static_cast<receiver*>(self);
    const long status = status_of(to.handle);
    if (!is_success(status)) return 0;
    try {
      to.sink({bytes, size}, status == 206);
      return size;
    } catch (...) {
      to.exception = std::current_exception();
      return 0;
    }
  }
};

/// The value of a header in the last reply, or empty if it is absent.
std::string_view header_of(CURL* handle, const char* name) {
  curl_header* header = nullptr;
  return curl_easy_header(handle, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
}

/// How long to wait before retrying: from `Retry-After`, or for a 429 from Hugging Face's header `RateLimit:
/// "api";r=0;t=SECONDS`.
std::chrono::seconds wait_of(CURL* handle) {
  curl_off_t seconds = 0;
  curl_easy_getinfo(handle, CURLINFO_RETRY_AFTER, &seconds);
  const std::string_view limit = header_of(handle, "RateLimit");
  if (const std::size_t at = limit.rfind("t="); seconds <= 0 && status_of(handle) == 429 && at != limit.npos)
    std::from_chars(limit.data() + at + 2, limit.data() + limit.size(), seconds);
  return std::chrono::seconds(std::max<curl_off_t>(seconds, 0));
}

/// The URL of the next page, from the header `Link: <URL>; rel="next"`.
std::string next_page_of(CURL* handle) {
  const std::string_view links = header_of(handle, "Link");
  const std::size_t relation = links.find("rel=\"next\"");
  const std::size_t start = links.rfind('<', relation);
  if (relation == std::string_view::npos || start == std::string_view::npos) return {};
  return std::string(links.substr(start + 1, links.find('>', start) - start - 1));
}

http_outcome outcome_of(CURL* handle, CURLcode code) {
  const long status = status_of(handle);
  if (status >= 400 || (code == CURLE_OK && !is_success(status)))
    return {.status = status,
            .failure = fmt::format("HTTP status {}", status),
            .transient = status >= 500 || status == 408 || status == 429,
            .wait = wait_of(handle)};
  if (code == CURLE_OK) return {.status = status, .next_page = next_page_of(handle)};
  const bool untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  const bool hopeless = code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT || untrusted ||
                        code == CURLE_TOO_MANY_REDIRECTS;
  return {
      .status = status, .failure = curl_easy_strerror(code), .transient = !hopeless, .untrusted = untrusted};
}

}  // namespace

http_outcome http_get(const http_request& request, const body_sink& sink) {
  if (!std::ranges::all_of(request.token, [](char c) { return c > ' ' && c <= '~'; }))
    fail<usage_error>(
        "the Hugging Face token holds a space or a character that no token has; correct HF_TOKEN");
  const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* const handle = owner.get();
  if (handle == nullptr) fail("libcurl cannot start; check its installation");

  receiver body{handle, sink};
  const char* protocols = request.url.starts_with("https:") ? "https" : "http,https";
  curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, protocols);
  curl_easy_setopt(handle, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(handle, CURLOPT_MAXREDIRS, max_redirects);
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "strata");
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, connect_seconds);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, stall_seconds);
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, buffer_bytes);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, &receiver::take);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &body);
  if (const std::string& file = request.certificates.file; !file.empty()) {
    curl_easy_setopt(handle, CURLOPT_CAINFO, file.c_str());
    curl_easy_setopt(handle, CURLOPT_PROXY_CAINFO, file.c_str());
  }
  if (const std::string& folder = request.certificates.folder; !folder.empty()) {
    curl_easy_setopt(handle, CURLOPT_CAPATH, folder.c_str());
    curl_easy_setopt(handle, CURLOPT_PROXY_CAPATH, folder.c_str());
  }
  if (request.end_byte > 0)
    curl_easy_setopt(handle, CURLOPT_RANGE,
                     fmt::format("{}-{}", request.first_byte, request.end_byte - 1).c_str());
  else if (request.first_byte > 0)
    curl_easy_setopt(handle, CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  if (!request.token.empty()) {  // By default, libcurl does not send the token on to other origins.
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }

  const CURLcode code = curl_easy_perform(handle);
  if (body.exception) std::rethrow_exception(body.exception);
  return outcome_of(handle, code);
}

std::string encode_url_path(std::string_view path) {
  std::string encoded;
  for (const char& c : path) {
    const std::unique_ptr<char, void (*)(void*)> escaped(curl_easy_escape(nullptr, &c, 1), curl_free);
    if (escaped == nullptr) throw std::bad_alloc();
    encoded += c == '/' ? "/" : escaped.get();
  }
  return encoded;
}

}  // namespace strata::detail
