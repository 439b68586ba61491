#pragma once

#include <functional>
#include <string_view>

namespace strata {

/// Receives one line for the user, such as a warning. The library itself prints nothing.
using log_callback = std::function<void(std::string_view line)>;

}  // namespace strata
