#pragma once

// Throwing with a formatted message. GPU compilers cannot compile fmt, so keep this header out of everything
// that a kernel includes.
#include <fmt/core.h>

#include <utility>

#include "strata/core/error.hpp"
#include "strata/core/option_name.hpp"

namespace strata::detail {

/// Throws `Error` with a formatted one-line message. By convention it reads "what went wrong; what to do".
template <class Error = error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace strata::detail
