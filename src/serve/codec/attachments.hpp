#pragma once

// Base64, and the files that clients attach to messages in it.

#include <optional>
#include <string>
#include <string_view>

namespace strata::detail::serve {

std::string to_base64(std::string_view bytes);
/// Decodes base64, ignoring line breaks and padding. Returns nothing if `text` is not base64.
std::optional<std::string> from_base64(std::string_view text);
/// The bytes in a `data:` URL, or nothing if its base64 is damaged.
std::optional<std::string> from_data_url(std::string_view url);

/// The text of a file attached to a request, which may be a `data:` URL, bare base64 or plain text. Returns
/// nothing for a binary file, such as a PDF or an image. Throws a 400 for text in a legacy encoding
/// other than Windows-1252.
std::optional<std::string> text_of_attachment(std::string_view data);

}  // namespace strata::detail::serve
