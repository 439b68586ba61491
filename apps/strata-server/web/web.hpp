#pragma once

#include "strata/serve/http/handler.hpp"

namespace strata::app {

/// The web app's files, which are part of the program: `/`, `/favicon.ico` and all under `/web/`. They hold
/// nothing private, so they need no key; the page asks for one when the API does.
detail::serve::route_table web_routes();

}  // namespace strata::app
