#pragma once

// Fields of other servers and of other routes, which a client may believe to be obeyed.

#include "strata/serve/field.hpp"

namespace strata::detail::serve {

/// Throws `usage_error` for one whose neglect would give a reply in the wrong form, such as `grammar`.
void refuse_unsupported(const field& body);

/// For the log: "ignored mirostat, typical_p". Empty if the body has none of them that asks for anything.
std::string ignored_fields(std::string_view path, const field& body);

}  // namespace strata::detail::serve
