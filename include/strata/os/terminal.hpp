#pragma once

namespace strata::detail {

/// Whether stderr is a terminal that understands escape sequences.
bool errors_go_to_terminal();

}  // namespace strata::detail
