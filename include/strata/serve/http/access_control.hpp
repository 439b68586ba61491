#pragma once

#include <array>

#include "strata/serve/http/handler.hpp"
#include "strata/serve/options.hpp"

namespace strata::detail::serve {

/// An API key without the white space and invisible characters that a file or a paste can leave around it.
std::string_view bare_key(std::string_view key);

/// What becomes of a request, going by its headers alone.
struct admission {
  const route* target = nullptr;
  std::optional<http_response> answer;  ///< Set: this is the reply, and the body is not wanted.
  std::optional<http_error> refusal{};  ///< Set if that reply refuses the request.
  named_values headers;                 ///< For whatever reply is sent.
  std::string key{};                    ///< See `http_request::key`.

  /// Answers in the shape of the target's errors, or else of those of the API that `path` belongs to.
  void refuse(const http_error& problem, std::string_view path);
};

/// Finds a request's route, and keeps out those that must not reach it. Immutable.
class access_control {
 public:
  access_control(network_options options, route_table routes);

  admission admit(const http_request& request, bool has_body) const;

 private:
  using digest = std::array<char, 64>;  ///< SHA-256, in hexadecimal.

  static digest digest_of(std::string_view key);
  static int differing_bits(const digest& one, const digest& other);
  /// The digest of the request's key. Empty unless that is one of the server's.
  std::string key_of(const http_request& request) const;
  bool knows_host(std::string_view authority) const;
  /// Whether the request's Origin is one that the options let use this route.
  bool shares_with(const std::string& origin, const http_request& request) const;

  const route* find(std::string_view method, std::string_view path) const;
  /// Throws `http_error`.
  void check(const http_request& request, const route& target, bool has_key, bool has_body) const;

  network_options options_;
  route_table routes_;
  std::vector<digest> keys_;
};

}  // namespace strata::detail::serve
