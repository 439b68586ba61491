#pragma once

#include "strata/serve/field.hpp"

namespace strata::detail::serve {

/// The file of a picture that is given as a `data:` URL or as bare base64. Throws `usage_error` for anything
/// else, and never fetches a URL.
std::string picture_file_in(const field& data);

/// The same for a content part, in the form of any of the APIs.
std::string picture_file_of_part(const field& part);

}  // namespace strata::detail::serve
