#pragma once

#include <array>

#include "strata/serve/http/handler.hpp"
#include "strata/serve/options.hpp"

namespace strata::detail::serve {

/// An API key without the white space and invisible characters that a file or a paste can leave around it.
std::string_view bare_key(std::string_view key);

/// The decision about a request, made from its headers before its body is read.
struct admission {
  const route* target = nullptr;
  std::optional<http_response> answer;  ///< If set, this response is sent at once, and the body is not read.
  std::optional<http_error> refusal{};  ///< Set if `answer` is an error response.
  /// Headers, such as those for CORS, to add to whatever response is sent.
  named_values headers;
  std::string key{};  ///< See `http_request::key`.

  /// Sets `answer` to an error response in the format of the target route or, if no route matched, in that of
  /// the API that `path` belongs to.
  void refuse(const http_error& problem, std::string_view path);
};

/// Finds a request's route, and checks its API key, Host and Origin (CORS). It is immutable, so any thread
/// may call it.
class access_control {
 public:
  access_control(network_options options, route_table routes);

  admission admit(const http_request& request, bool has_body) const;

 private:
  using digest = std::array<char, 64>;  ///< SHA-256, in hexadecimal.

  static digest digest_of(std::string_view key);
  static int differing_bits(const digest& one, const digest& other);
  /// The digest of the request's API key, or an empty string if the server does not accept that key.
  std::string key_of(const http_request& request) const;
  bool knows_host(std::string_view authority) const;
  /// Whether the options allow pages from `origin` to use the request's route.
  bool shares_with(const std::string& origin, const http_request& request) const;

  const route* find(std::string_view method, std::string_view path) const;
  /// Throws `http_error` if the request may not reach `target`.
  void check(const http_request& request, const route& target, bool has_key, bool has_body) const;

  network_options options_;
  route_table routes_;
  std::vector<digest> keys_;
};

}  // namespace strata::detail::serve
