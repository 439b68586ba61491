#include "codec/attachments.hpp"

#include <algorithm>
#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>

#include "strata/core/parse.hpp"
#include "strata/core/strings.hpp"
#include "strata/core/wording.hpp"
#include "strata/serve/http/handler.hpp"
#include "strata/text/text_file.hpp"

namespace strata::detail::serve {

std::string to_base64(std::string_view bytes) {
  using namespace boost::archive::iterators;
  using encoder = base64_from_binary<transform_width<std::string_view::const_iterator, 6, 8>>;
  std::string text(encoder(bytes.begin()), encoder(bytes.end()));
  return text.append((4 - text.size() % 4) % 4, '=');
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string digits(text);
  std::erase_if(digits, [](char letter) { return letter == '\r' || letter == '\n'; });
  digits.erase(digits.find_last_not_of('=') + 1);
  if (digits.find('=') != std::string::npos) return std::nullopt;
  // A last group of fewer than four digits is filled up with zeros, whose bytes are dropped afterwards.
  const std::size_t size = digits.size() * 3 / 4;
  digits.resize((digits.size() + 3) / 4 * 4, 'A');
  using namespace boost::archive::iterators;
  using decoder = transform_width<binary_from_base64<const char*>, 8, 6>;
  std::string bytes(digits.size() / 4 * 3, '\0');
  try {
    std::copy_n(decoder(digits.data()), bytes.size(), bytes.begin());
  } catch (const dataflow_exception&) {
    return std::nullopt;
  }
  bytes.resize(size);
  return bytes;
}

std::optional<std::string> from_data_url(std::string_view url) {
  const std::string type = lower_case(trimmed(take_until(url, ',')));
  std::string data = url.find('%') == std::string_view::npos ? std::string(url) : percent_decoded(url);
  if (!type.ends_with(";base64")) return data;
  // Browsers allow white space in it too, and so many programs put a space after the comma.
  std::erase_if(data, [](char letter) { return letter == ' ' || letter == '\t'; });
  return from_base64(data);
}

namespace {

bool has_control_bytes(std::string_view bytes) {
  return std::ranges::any_of(
      bytes, [](unsigned char byte) { return byte < ' ' && (byte < '\t' || byte > '\r') && byte != '\x1B'; });
}

bool is_pdf(std::string_view bytes) { return bytes.starts_with("%PDF"); }

std::optional<std::string> decoded(const std::string& bytes) {
  try {
    return decode_text(bytes, "the file");
  } catch (const error&) {
    return std::nullopt;
  }
}

std::string from_windows_1252(std::string_view bytes) {
  // These are the bytes 80 to 9F. Every other byte is its own code point.
  constexpr std::u16string_view special = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8DŽ\x8F\x90‘’“”•–—˜™š›œ\x9DžŸ";
  std::u16string units;
  for (const unsigned char byte : bytes)
    units += byte >= 0x80 && byte < 0xA0 ? special[byte - 0x80] : char16_t{byte};
  const std::u8string text = std::filesystem::path(units).u8string();
  return {text.begin(), text.end()};
}

/// The charset that a `data:` URL names, in lower case, or nothing.
std::string charset_of(std::string_view url) {
  const std::string type = lower_case(take_until(url, ','));
  for (std::string_view parameter : split(type, ';'))
    if (take_until(parameter, '=') == "charset") return std::string(parameter);
  return {};
}

std::optional<std::string> text_of_file(const std::optional<std::string>& bytes,
                                        std::string_view charset = {}) {
  if (!bytes || is_pdf(*bytes)) return std::nullopt;
  if (std::optional<std::string> text = decoded(*bytes); text || has_control_bytes(*bytes)) return text;
  if (is_among(charset, "windows-1252|cp1252|iso-8859-1|latin1|latin-1")) return from_windows_1252(*bytes);
  throw http_error(400, "an attached text file is not in UTF-8; save it as UTF-8");
}

/// Reads data that has no `data:` prefix, and so may be base64 or plain text. A short word or number can be
/// valid base64 by accident, so short data counts as base64 only if it is padded, or decodes to a PDF or to
/// clean text.
std::optional<std::string> text_of_bare_data(std::string_view data) {
  constexpr std::size_t longest_word = 64;
  const std::optional<std::string> bytes = from_base64(data);
  if (!bytes) return text_of_file(std::string(data));
  if (data.size() > longest_word || data.ends_with('=') || is_pdf(*bytes)) return text_of_file(bytes);
  std::optional<std::string> text = decoded(*bytes);
  const bool is_base64 = text && !has_control_bytes(*text) && trimmed(data).size() % 4 == 0;
  return is_base64 ? std::move(text) : std::string(data);
}

}  // namespace

std::optional<std::string> text_of_attachment(std::string_view data) {
  return data.starts_with("data:") ? text_of_file(from_data_url(data), charset_of(data))
                                   : text_of_bare_data(data);
}

}  // namespace strata::detail::serve
