#pragma once

// Messages and progress bars for the user. They go to stderr, so that stdout holds only results.

#include <string_view>

#include "strata/core/progress.hpp"

namespace strata::app {

void note(std::string_view line);

/// Draws a bar if stderr is a terminal. Either way, each task that took over half a second ends with one
/// line.
progress_callback progress_bar();

}  // namespace strata::app
