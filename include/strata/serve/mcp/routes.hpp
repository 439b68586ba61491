#pragma once

// The routes through which the web chat calls MCP tool servers.

#include <string>

#include "strata/core/log.hpp"
#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve {

/// `GET /mcp` and `POST /mcp/call`, through which the web chat uses Model Context Protocol tool servers.
/// `config` is JSON text that lists them under `mcpServers` (or `mcp_servers`, so the server's own config
/// file will do), and `origin` names its file in messages. If `config` is empty, the page offers no tools.
/// Each tool server starts on first use, and stops when the last copy of the routes is destroyed.
///
/// Throws, naming the field, if the config is invalid. Also throws if there are tool servers and
/// `open_without_key` is set: other machines can then reach this server with no API key, and could run the
/// tools.
route_table mcp_routes(const std::string& config, const std::string& origin, bool open_without_key,
                       const log_callback& log);

}  // namespace strata::detail::serve
