#include "strata/text/text_file.hpp"

#include <utf8proc.h>

#include <cstring>

#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"
#include "strata/os/file.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

std::string from_utf16(std::string_view bytes, const fs::path& origin) {
  std::u16string units(bytes.size() / 2, u'\0');
  std::memcpy(units.data(), bytes.data(), units.size() * 2);
  if (bytes.starts_with("\xFE"))
    for (char16_t& unit : units) unit = static_cast<char16_t>(unit << 8 | unit >> 8);
  try {
    const std::u8string text = fs::path(units).u8string();
    return {text.begin(), text.end()};
  } catch (const fs::filesystem_error&) {
    fail("{} is not valid UTF-16; save it as UTF-8", origin.string());
  }
}

}  // namespace

std::string decode_text(std::string bytes, const fs::path& origin) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) bytes = from_utf16(bytes, origin);
  // Zero bytes are rejected too: they are valid UTF-8, but indicate UTF-16 without a byte-order mark.
  if (bytes.find('\0') != std::string::npos ||
      utf8proc_decompose(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), nullptr,
                         0, UTF8PROC_STABLE) < 0)
    fail("{} is not text in UTF-8; save it as UTF-8", origin.string());
  bytes.erase(0, bytes.size() - without_byte_order_mark(bytes).size());
  return bytes;
}

std::string read_text_file(const fs::path& path, std::uint64_t largest) {
  return decode_text(read_whole_file(path, largest), path);
}

}  // namespace strata::detail
