#include "web/web.hpp"

#include <fmt/core.h>

#include "web/files.hpp"

namespace strata::app {
namespace {

using namespace detail::serve;

constexpr std::string_view folder = "/web/";

/// The Content-Security-Policy, a last defence against HTML that a model generates: the page may run only our
/// own scripts, and connect only to this server.
constexpr std::string_view content_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

std::string content_type_of(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  if (name.ends_with(".woff2")) return "font/woff2";
  return "text/javascript; charset=utf-8";
}

http_response response_with(std::string_view name, const http_request& request) {
  static const auto files = embedded_web_files();
  const auto found = files.find(name);
  if (found == files.end()) throw http_error(404, "the web app has no such file; start from /");

  // A browser may cache a file, but must revalidate it by ETag each time, so that it notices an upgrade.
  const std::string tag = fmt::format("\"{:x}\"", std::hash<std::string_view>{}(found->second));
  const bool known = request.header("if-none-match") == tag;
  return {.status = known ? 304 : 200,
          .content_type = content_type_of(name),
          .body = known ? std::string() : std::string(found->second),
          .headers = {{"Cache-Control", "no-cache"},
                      {"Content-Security-Policy", std::string(content_policy)},
                      {"ETag", tag},
                      {"Referrer-Policy", "no-referrer"},
                      {"X-Content-Type-Options", "nosniff"}}};
}

/// A route that serves the file `name` or, if that is empty, the file that the request's path names.
route file_route(std::string path, std::string_view name = {}) {
  const auto handle = [name](const http_request& request, const std::shared_ptr<responder>& out) {
    out->send(
        response_with(name.empty() ? std::string_view(request.path).substr(folder.size()) : name, request));
  };
  return {.method = "GET", .path = std::move(path), .handle = handle, .needs_key = false};
}

}  // namespace

route_table web_routes() {
  return {file_route("/", "index.html"), file_route("/favicon.ico", "icon.svg"),
          file_route(fmt::format("{}*", folder))};
}

}  // namespace strata::app
