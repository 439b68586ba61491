#include <cstdlib>

#include "../variable_calls.hpp"

namespace strata::detail {

char** variable_entries() { return environ; }

bool put_variable(const char* name, const char* value) { return ::_putenv_s(name, value) == 0; }

}  // namespace strata::detail
