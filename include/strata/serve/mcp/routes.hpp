#pragma once

#include <string>

#include "strata/core/log.hpp"
#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve {

/// `GET /mcp` and `POST /mcp/call`, through which the web chat uses the tool servers that `config` lists
/// under `mcpServers` (or `mcp_servers`, so a server's own config file will do). With an empty path there are
/// none, and the page offers no tools. The servers start when first asked for, and end with the routes' last
/// copy.
///
/// Throws, naming the field, if the file is wrong; and if `open_without_key`, which says that other machines
/// can reach this server without a key, since they could then run the tools.
route_table mcp_routes(const std::string& config, const std::string& origin, bool open_without_key,
                       const log_callback& log);

}  // namespace strata::detail::serve
