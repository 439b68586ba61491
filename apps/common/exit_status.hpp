#pragma once

#include <functional>
#include <string_view>

namespace strata::app {

enum exit_status : int { done = 0, failed = 1, wrong_usage = 2 };

/// Runs a program's `work`. An exception becomes one line on stderr, after the program's name, and a failing
/// exit status. It also makes the library's messages name options by their flags.
exit_status run_program(std::string_view name, const std::function<void()>& work);

}  // namespace strata::app
