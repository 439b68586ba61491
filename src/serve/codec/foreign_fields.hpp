#pragma once

// Request fields that other servers or other routes support and this route does not. They are refused or
// logged, so that a client does not wrongly believe that they took effect.

#include "strata/serve/field.hpp"

namespace strata::detail::serve {

/// Whether a field has an empty or default value. Clients send many such fields without meaning anything by
/// them.
bool asks_nothing(const field& given);

/// Throws `usage_error` for a field, such as `functions`, that cannot be ignored without giving a reply in
/// the wrong form.
void refuse_unsupported(const field& body);

/// Lists the ignored fields for the log: "ignored mirostat, top_a". Fields with harmless values are left
/// out, and the result is empty if none remains.
std::string ignored_fields(std::string_view path, const field& body);

}  // namespace strata::detail::serve
