#pragma once

// Request fields that other servers or other routes support and this route does not. They are refused or
// logged, so that a client does not wrongly believe that they took effect.

#include "strata/serve/field.hpp"

namespace strata::detail::serve {

/// Throws `usage_error` for a field, such as `grammar`, that cannot be ignored without giving a reply in the
/// wrong form.
void refuse_unsupported(const field& body);

/// Lists the ignored fields for the log: "ignored mirostat, typical_p". Fields with harmless values are left
/// out, and the result is empty if none remains.
std::string ignored_fields(std::string_view path, const field& body);

}  // namespace strata::detail::serve
