#pragma once

// Tells which web page, if any, a request comes from.

#include "strata/serve/http/handler.hpp"
#include "strata/serve/options.hpp"

namespace strata::detail::serve {

/// Whether a browser sent the request for a page that is neither the server's own nor in `trusted_origins`.
bool is_from_untrusted_page(const http_request& request, const network_options& options);

}  // namespace strata::detail::serve
