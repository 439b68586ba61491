#pragma once

// The OS-specific calls behind os/variables.hpp.

namespace strata::detail {

/// The null-terminated array of the process's NAME=VALUE strings. The pointer itself may be null.
char** variable_entries();

/// Sets a variable, and returns whether the OS accepted it.
bool put_variable(const char* name, const char* value);

}  // namespace strata::detail
