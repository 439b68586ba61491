#include "strata/os/process.hpp"

#include <unistd.h>

namespace strata::detail {

bool errors_go_to_terminal() { return ::isatty(STDERR_FILENO) != 0; }

}  // namespace strata::detail
