#pragma once

#include <functional>
#include <string_view>

namespace strata::app {

enum exit_status : int { done = 0, failed = 1, wrong_usage = 2 };

/// Runs a program's work. What that throws becomes one line on stderr, after the program's name.
exit_status run_program(std::string_view name, const std::function<void()>& work);

}  // namespace strata::app
