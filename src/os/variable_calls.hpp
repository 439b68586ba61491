#pragma once

// Each system's part of os/variables.hpp.

namespace strata::detail {

/// The process's NAME=VALUE entries, ending with null. It may be null itself.
char** variable_entries();

/// Whether the system took it.
bool put_variable(const char* name, const char* value);

}  // namespace strata::detail
