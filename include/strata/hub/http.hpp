#pragma once

// A small blocking HTTP GET client on libcurl, for model downloads.

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace strata::detail {

/// The CA certificates to trust. An empty path keeps the system's default.
struct trusted_certificates {
  std::string file;
  std::string folder;
};

struct http_request {
  std::string url;
  std::string token;  ///< A bearer token. It is never sent on to another origin after a redirect.
  trusted_certificates certificates;
  std::uint64_t first_byte = 0;  ///< If not zero, resumes from this offset with a Range header.
  std::uint64_t end_byte = 0;    ///< If not zero, asks only for the bytes before this offset.
};

struct http_outcome {
  long status = 0;              ///< Zero if there was no reply.
  std::string failure;          ///< Empty if the status was 200 or 206 and the whole body arrived.
  bool transient = false;       ///< Whether trying again soon may help.
  std::string next_page;        ///< The "next" URL of a Link header, if any.
  std::chrono::seconds wait{};  ///< How long the server asks us to wait before a retry, if it says.
  bool untrusted = false;       ///< The certificate of the server could not be verified.
};

/// Receives each piece of a successful reply's body. `partial` says whether the server honoured the range.
/// It may throw.
using body_sink = std::function<void(std::string_view bytes, bool partial)>;

http_outcome http_get(const http_request& request, const body_sink& sink);

/// Percent-encodes a URL path, leaving its slashes as they are.
std::string encode_url_path(std::string_view path);

}  // namespace strata::detail
