#pragma once

// The process's environment variables. Neither function is safe while another thread changes them.

#include <map>
#include <string>

namespace strata::detail {

std::map<std::string, std::string> all_variables();

/// Sets a variable for this process and its future children. Throws if the OS rejects the name.
void set_variable(const std::string& name, const std::string& value);

}  // namespace strata::detail
