#pragma once

#include <span>

#include "strata/serve/hooks.hpp"

namespace strata::app {

/// All of the program: serves until a signal stops it, and gives the exit status. `arguments` are in UTF-8,
/// and come without the program's name.
int run_server(std::span<const std::string> arguments, detail::serve::server_hooks& hooks);

}  // namespace strata::app
