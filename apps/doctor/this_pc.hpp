#pragma once

#include "strata/doctor/machine.hpp"

namespace strata::app {

/// Calls `doctor::examine`, and adds what depends on this build: its back end, and its CPU kernels.
detail::doctor::machine examine_this_pc(const std::string& model, const engine_options& options);

}  // namespace strata::app
