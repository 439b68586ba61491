#pragma once

// What programs tell their user on the side, on stderr.

#include <string_view>

#include "strata/core/progress.hpp"

namespace strata::app {

void note(std::string_view line);

/// A bar on a terminal; elsewhere, one line for each task that took long.
progress_callback progress_bar();

}  // namespace strata::app
