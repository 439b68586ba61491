#pragma once

#include <cerrno>
#include <string>
#include <system_error>

namespace strata::detail {

inline std::string describe_error(int code = errno) { return std::generic_category().message(code); }

}  // namespace strata::detail
