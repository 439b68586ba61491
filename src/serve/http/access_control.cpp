#include "strata/serve/http/access_control.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "codec/inference_api.hpp"
#include "http/origin.hpp"
#include "strata/core/option_name.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/strings.hpp"
#include "strata/core/wording.hpp"
#include "strata/hub/digest.hpp"

namespace strata::detail::serve {
namespace {

bool contains(const std::vector<std::string>& items, std::string_view item) {
  return std::ranges::find(items, item) != items.end();
}

bool serves(const route& entry, std::string_view path) {
  const std::string_view pattern = entry.path;
  return pattern.ends_with('*') ? path.starts_with(pattern.substr(0, pattern.size() - 1)) : path == pattern;
}

std::string_view authority_of(std::string_view origin) {
  const std::size_t scheme = origin.find("://");
  return scheme == std::string_view::npos ? std::string_view() : origin.substr(scheme + 3);
}

std::string_view without_port(std::string_view authority) { return authority.substr(0, authority.find(':')); }

bool is_json(const http_request& request) {
  return lower_case(split(request.header("content-type"), ';').front()) == "application/json";
}

/// Whether `cors_origins` may open this path: it is under /v1/, or is one of llama.cpp's or Ollama's routes
/// for inference and for the list of models.
bool is_api_path(std::string_view path) {
  return path.starts_with("/v1/") ||
         is_among(path,
                  "/models|/chat/completions|/responses|/responses/input_tokens|/completion|/completions|"
                  "/infill|/apply-template|/tokenize|/detokenize|/tokenizer_info|/embedding|/embeddings|"
                  "/rerank|/reranking|/api/chat|/api/generate|/api/embed|/api/embeddings|/api/tags|/api/show|"
                  "/api/ps|/api/version");
}

/// The response to a CORS preflight, which a browser sends without an API key before a cross-origin request.
http_response preflight(const http_request& request) {
  return {.status = 204,
          .headers = {
              {"Access-Control-Allow-Methods", "GET, POST, DELETE"},
              {"Access-Control-Allow-Headers", std::string(request.header("access-control-request-headers"))},
              {"Access-Control-Max-Age", "600"}}};
}

}  // namespace

std::string_view bare_key(std::string_view key) {
  constexpr auto unseen = std::to_array<std::string_view>(
      {"\uFEFF", "\u00A0", "\u200B", "\u200C", "\u200D", "\u200E", "\u200F", "\u202F", "\u2060", "\u3000"});
  for (std::size_t before = 0; before != key.size();) {
    before = key.size();
    key = trimmed(key);
    for (const std::string_view mark : unseen) {
      if (key.starts_with(mark)) key.remove_prefix(mark.size());
      if (key.ends_with(mark)) key.remove_suffix(mark.size());
    }
    // Browsers and Python encode a no-break space in a header as the single Latin-1 byte A0.
    if (key.starts_with('\xA0')) key.remove_prefix(1);
    if (key.size() > 1 && key.ends_with('\xA0') && (key[key.size() - 2] & 0x80) == 0) key.remove_suffix(1);
  }
  return key;
}

bool is_from_untrusted_page(const http_request& request, const network_options& options) {
  const std::string origin = lower_case(request.header("origin")), host = lower_case(request.header("host"));
  return !origin.empty() && (host.empty() || authority_of(origin) != host) &&
         !contains(options.trusted_origins, origin);
}

void admission::refuse(const http_error& problem, std::string_view path) {
  answer = target != nullptr ? target->shape_error(problem) : shape_error(path, problem);
  refusal = problem;
}

access_control::access_control(network_options options, route_table routes)
    : options_(std::move(options)), routes_(std::move(routes)) {
  for (const std::string& key : options_.keys) keys_.push_back(digest_of(key));
  for (const char* name : {"localhost", ".localhost", "host.docker.internal"})
    options_.allowed_hosts.emplace_back(name);
  options_.allowed_hosts.push_back(lower_case(options_.host));
  for (const std::string& origin : options_.trusted_origins)
    options_.allowed_hosts.emplace_back(without_port(authority_of(origin)));
}

admission access_control::admit(const http_request& request, bool has_body) const {
  admission verdict{.target = find(request.method, request.path), .headers = {{"Vary", "Origin"}}};
  const std::string origin = lower_case(request.header("origin"));
  if (shares_with(origin, request)) verdict.headers["Access-Control-Allow-Origin"] = request.header("origin");
  if (verdict.target != nullptr) {
    try {
      verdict.key = key_of(request);
      check(request, *verdict.target, !verdict.key.empty(), has_body);
    } catch (const http_error& problem) {
      verdict.refuse(problem, request.path);
      if (problem.status() == 401) verdict.headers["WWW-Authenticate"] = "Bearer";
      if (problem.status() == 415) verdict.headers["Accept-Encoding"] = "identity";
    }
    return verdict;
  }

  std::string methods;
  for (const char* method : {"GET", "POST", "DELETE"})
    if (find(method, request.path) != nullptr) methods += (methods.empty() ? "" : ", ") + std::string(method);
  const std::string path = quote(request.path);
  if (methods.empty()) {
    verdict.refuse({404, "there is nothing at " + path + "; see /openapi.json"}, request.path);
    return verdict;
  }
  verdict.headers["Allow"] = methods;
  if (request.method == "OPTIONS") {
    verdict.answer = preflight(request);
  } else {
    verdict.refuse({405, path + " does not take this method; use " + methods}, request.path);
  }
  return verdict;
}

const route* access_control::find(std::string_view method, std::string_view path) const {
  const auto found = std::ranges::find_if(
      routes_, [&](const route& entry) { return entry.method == method && serves(entry, path); });
  return found == routes_.end() ? nullptr : &*found;
}

void access_control::check(const http_request& request, const route& target, bool has_key,
                           bool has_body) const {
  const std::string origin = lower_case(request.header("origin"));
  if (!keys_.empty()) {
    if (target.needs_key && !has_key)
      throw http_error(401, "the key is missing or wrong; send it as a Bearer token or in x-api-key",
                       "invalid_api_key");
  } else {
    // Without an API key, only the Host and Origin checks below stop any web page that the user visits from
    // using the server.
    const std::string host = lower_case(request.header("host"));
    if (!knows_host(host))
      throw http_error(403, fmt::format("this server has no key and is not known as {}; set {}, or add "
                                        "the name to {}",
                                        quote(host), option_name("api_key"), option_name("allowed_hosts")));
    if (request.method != "GET" && is_from_untrusted_page(request, options_) && !shares_with(origin, request))
      throw http_error(403,
                       fmt::format("pages of {} may not do this; add the origin to {} or {}", quote(origin),
                                   option_name("cors_origins"), option_name("trusted_origins")));
  }
  if (target.controls && (has_body || !origin.empty()) && !is_json(request))
    throw http_error(415, "this route takes JSON; send Content-Type: application/json");
  if (const std::string coding = lower_case(request.header("content-encoding"));
      has_body && !coding.empty() && coding != "identity")
    throw http_error(415, fmt::format("the body is compressed as {}; send it uncompressed", quote(coding)));
}

access_control::digest access_control::digest_of(std::string_view key) {
  key = bare_key(key);
  digest result{};
  std::ranges::copy(detail::digest(detail::digest::algorithm::sha256).add(key).finish(), result.begin());
  return result;
}

/// Returns zero if the digests are equal. It runs in constant time, so timing reveals nothing about a key.
int access_control::differing_bits(const digest& one, const digest& other) {
  volatile int bits = 0;
  for (std::size_t i = 0; i < one.size(); ++i) bits = bits | (one[i] ^ other[i]);
  return bits;
}

/// It compares digests, not the keys themselves, so that timing does not reveal even a key's length.
std::string access_control::key_of(const http_request& request) const {
  constexpr std::string_view scheme = "bearer ";
  std::string_view token = request.header("authorization");
  token = lower_case(token.substr(0, scheme.size())) == scheme ? token.substr(scheme.size()) : "";
  std::string found;
  for (const digest& given : {digest_of(request.header("x-api-key")), digest_of(token)})
    for (const digest& key : keys_)
      if (differing_bits(given, key) == 0) found.assign(key.begin(), key.end());
  return found;
}

/// Guards against DNS rebinding: a hostile page can point its own host name at this machine, so names must be
/// on the list. An IP address cannot be rebound, and is always accepted.
bool access_control::knows_host(std::string_view authority) const {
  const std::string_view name = without_port(authority);
  if (name.starts_with('[') || name.find_first_not_of("0123456789.") == std::string_view::npos) return true;
  return std::ranges::any_of(options_.allowed_hosts, [&](std::string_view allowed) {
    if (allowed.starts_with('.')) return name.ends_with(allowed) || name == allowed.substr(1);
    return allowed == "*" || name == without_port(allowed);
  });
}

bool access_control::shares_with(const std::string& origin, const http_request& request) const {
  if (origin.empty()) return false;
  if (contains(options_.trusted_origins, origin)) return true;
  const route* post = find("POST", request.path);
  return is_api_path(request.path) && (post == nullptr || !post->controls) &&
         (contains(options_.cors_origins, origin) || contains(options_.cors_origins, "*"));
}

}  // namespace strata::detail::serve
