#pragma once

#include <cstdint>

#include "syntax.hpp"

namespace strata::detail::jinja {

/// Renders a parsed template with `variables`, whose keys are strings, within a work limit of `steps` (see
/// `budget`). A failure in the template throws an `error` with the line number.
attributed_text render(const block& program, const mapping& variables, std::uint64_t steps);

}  // namespace strata::detail::jinja
