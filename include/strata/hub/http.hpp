#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace strata::detail {

/// The certificates of the authorities to trust. An empty path leaves the system's own in place.
struct trusted_certificates {
  std::string file;
  std::string folder;
};

struct http_request {
  std::string url;
  std::string token;  ///< Goes to the URL's own scheme, host and port, and to no other by a redirect.
  trusted_certificates certificates;
  std::uint64_t first_byte = 0;
};

struct http_outcome {
  long status = 0;              ///< Zero if there was no reply.
  std::string failure;          ///< Empty if the status was 200 or 206 and the whole body came.
  bool transient = false;       ///< Whether trying again soon may help.
  std::string next_page;        ///< The URL in a Link header, if any.
  std::chrono::seconds wait{};  ///< How long the server asks to be left alone, if it says.
  bool untrusted = false;       ///< The certificate of the server could not be verified.
};

/// Takes a piece of a successful reply. `partial` says whether the server honoured `first_byte`. May throw.
using body_sink = std::function<void(std::string_view bytes, bool partial)>;

http_outcome http_get(const http_request& request, const body_sink& sink);

/// Percent-encodes all but the slashes.
std::string encode_url_path(std::string_view path);

}  // namespace strata::detail
