#include "api/attachments.hpp"

#include <algorithm>
#include <boost/beast/core/detail/base64.hpp>

#include "exchange.hpp"
#include "strata/core/strings.hpp"
#include "strata/text/text_file.hpp"

namespace strata::app {
namespace {

/// Unset if it is not base64.
std::optional<std::string> from_base64(std::string_view text) {
  std::string digits(text);
  std::erase_if(digits, [](char letter) { return letter == '\r' || letter == '\n'; });
  digits.erase(digits.find_last_not_of('=') + 1);
  std::string bytes(digits.size(), '\0');
  const auto [written, read] =
      boost::beast::detail::base64::decode(bytes.data(), digits.data(), digits.size());
  if (read < digits.size()) return std::nullopt;
  bytes.resize(written);
  return bytes;
}

bool has_control_bytes(std::string_view bytes) {
  return std::ranges::any_of(
      bytes, [](unsigned char byte) { return byte < ' ' && (byte < '\t' || byte > '\r') && byte != '\x1B'; });
}

bool is_pdf(std::string_view bytes) { return bytes.starts_with("%PDF"); }

std::optional<std::string> decoded(const std::string& bytes) {
  try {
    return detail::decode_text(bytes, "the file");
  } catch (const error&) {
    return std::nullopt;
  }
}

std::optional<std::string> text_of_file(const std::optional<std::string>& bytes) {
  if (!bytes || is_pdf(*bytes)) return std::nullopt;
  std::optional<std::string> text = decoded(*bytes);
  if (!text && !has_control_bytes(*bytes))
    throw http_error(400, "an attached text file is not in UTF-8; save it as UTF-8");
  return text;
}

/// Base64, or else the text itself. A word or a number can pass for base64, but is shorter than any image.
std::optional<std::string> text_of_bare_data(std::string_view data) {
  constexpr std::size_t longest_word = 64;
  const std::optional<std::string> bytes = from_base64(data);
  if (!bytes) return text_of_file(std::string(data));
  if (data.size() > longest_word || data.ends_with('=') || is_pdf(*bytes)) return text_of_file(bytes);
  std::optional<std::string> text = decoded(*bytes);
  const bool is_base64 = text && !has_control_bytes(*text) && detail::trimmed(data).size() % 4 == 0;
  return is_base64 ? std::move(text) : std::string(data);
}

}  // namespace

std::optional<std::string> text_of_attachment(std::string_view data) {
  if (!data.starts_with("data:")) return text_of_bare_data(data);
  const std::string_view type = detail::take_until(data, ',');
  return text_of_file(type.ends_with(";base64") ? from_base64(data) : percent_decoded(data));
}

}  // namespace strata::app
