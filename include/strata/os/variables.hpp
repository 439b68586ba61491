#pragma once

// The process's environment variables. Neither call is safe beside another thread that changes them.

#include <map>
#include <string>

namespace strata::detail {

std::map<std::string, std::string> all_variables();

/// For this process and those that it starts. Throws if the system refuses the name.
void set_variable(const std::string& name, const std::string& value);

}  // namespace strata::detail
