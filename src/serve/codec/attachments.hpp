#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace strata::detail::serve {

/// The text of a file that came in a request: as a `data:` URL, in bare base64, or as it is. Unset if the
/// file is not text, as a PDF or an image is not. Text in a legacy encoding is a 400.
std::optional<std::string> text_of_attachment(std::string_view data);

}  // namespace strata::detail::serve
