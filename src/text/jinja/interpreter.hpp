#pragma once

#include <cstdint>

#include "syntax.hpp"

namespace strata::detail::jinja {

/// Runs a template over `variables`, whose keys are strings, in at most `steps` steps. A mistake in the
/// template is an `error` that names its line.
attributed_text render(const block& program, const mapping& variables, std::uint64_t steps);

}  // namespace strata::detail::jinja
