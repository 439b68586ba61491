#pragma once

namespace strata::detail {

/// Sets a variable for this process and the libraries in it. Returns false if the system refuses.
bool set_environment(const char* name, const char* value);

/// Whether stderr is a terminal that understands escape sequences.
bool errors_go_to_terminal();

}  // namespace strata::detail
