#include "strata/os/environment.hpp"

#include <unistd.h>

#include <cstdlib>

namespace strata::detail {

bool set_environment(const char* name, const char* value) { return ::setenv(name, value, 1) == 0; }

bool errors_go_to_terminal() { return ::isatty(STDERR_FILENO) != 0; }

}  // namespace strata::detail
