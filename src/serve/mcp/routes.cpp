#include "strata/serve/mcp/routes.hpp"

#include <list>

#include "mcp/tool_server.hpp"
#include "strata/core/fail.hpp"

namespace strata::detail::serve {
namespace {

using mcp::json;

/// A page from another origin may be allowed to chat, but only our own page asks the user before it runs a
/// tool.
void refuse_other_sites(const http_request& request) {
  const std::string_view site = request.header("sec-fetch-site");
  if (!site.empty() && site != "same-origin" && site != "none")
    throw http_error(403, "only this server's own page may use its tools; open that");
}

std::string required_text(const json& body, const char* name) {
  if (!body.contains(name) || !body[name].is_string())
    throw http_error(400, fmt::format("{} must be a name; see /mcp for the names", name));
  return body[name];
}

class toolbox {
 public:
  toolbox(const std::vector<mcp::server_config>& configs, const log_callback& log) {
    for (const mcp::server_config& config : configs) servers_.emplace_back(config, log);
  }
  ~toolbox() {
    for (mcp::tool_server& server : servers_) server.begin_stopping();
  }

  void list(const http_request& request, responder& out) {
    refuse_other_sites(request);
    json described = json::array();
    for (mcp::tool_server& server : servers_)
      described.push_back(server.describe(request.parameter("refresh") == "1"));
    out.send(json_response({{"servers", std::move(described)}}));
  }

  void call(const http_request& request, const std::shared_ptr<responder>& out) {
    refuse_other_sites(request);
    if (!request.header("content-type").starts_with("application/json"))
      throw http_error(415, "a tool call must be JSON; send it with Content-Type: application/json");
    const json body = request.json();
    json arguments = body.value("arguments", json::object());
    if (!arguments.is_object()) throw http_error(400, "arguments must be an object; put them in braces");
    server_named(required_text(body, "server")).call(required_text(body, "tool"), std::move(arguments), out);
  }

 private:
  mcp::tool_server& server_named(const std::string& name) {
    for (mcp::tool_server& server : servers_)
      if (server.name() == name) return server;
    throw http_error(404, fmt::format("there is no tool server '{:.100}'; add it with {}", name,
                                      option_name("mcp_config")));
  }

  std::list<mcp::tool_server> servers_;
};

}  // namespace

route_table mcp_routes(const std::string& config, const std::string& origin, bool open_without_key,
                       const log_callback& log) {
  const auto servers = config.empty() ? std::vector<mcp::server_config>() : mcp::parse_config(config, origin);
  if (open_without_key && !servers.empty())
    fail<usage_error>("anyone on the network could run the tools in {}; set {}, or use {}", origin,
                      option_name("api_key"), option_name("host", "127.0.0.1"));
  const auto tools = std::make_shared<toolbox>(servers, log);
  return {
      {"GET", "/mcp", [tools](const auto& request, const auto& out) { tools->list(request, *out); }},
      {"POST", "/mcp/call", [tools](const auto& request, const auto& out) { tools->call(request, out); }}};
}

}  // namespace strata::detail::serve
