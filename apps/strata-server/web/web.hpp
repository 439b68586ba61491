#pragma once

#include "strata/serve/http/handler.hpp"

namespace strata::app {

/// Serves the web app's files, which are embedded in the program: `/`, `/favicon.ico` and all under `/web/`.
/// They hold nothing private, so they need no API key; the page asks the user for one when the API demands
/// it.
detail::serve::route_table web_routes();

}  // namespace strata::app
