#include "mcp/mcp.hpp"

namespace strata::app {

route_table mcp_routes(const std::filesystem::path& config, bool /*open_to_strangers*/) {
  if (!config.empty()) throw usage_error("this build cannot use tool servers; drop --mcp-config");
  const auto list = [](const http_request& /*request*/, const std::shared_ptr<responder>& out) {
    out->send({.body = R"({"servers":[]})"});
  };
  return {{.method = "GET", .path = "/mcp", .handle = list}};
}

}  // namespace strata::app
