#pragma once

// The entry point of strata-server, which the tests' scripted server shares.

#include <span>

#include "strata/serve/hooks.hpp"

namespace strata::app {

/// The whole program: serves until a signal stops it, and returns the exit status. `arguments` are UTF-8, and
/// do not include the program's name.
int run_server(std::span<const std::string> arguments, detail::serve::server_hooks& hooks);

}  // namespace strata::app
