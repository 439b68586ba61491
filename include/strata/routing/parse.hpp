#pragma once

#include <string_view>

#include "strata/routing/lossy.hpp"

namespace strata::detail {

/// Parses a combination of the built-in routing policies, such as "tail-skip:7,prior". Throws `usage_error`.
routing::tunable parse_routing(std::string_view text);

}  // namespace strata::detail
