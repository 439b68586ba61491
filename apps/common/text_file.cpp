#include "common/text_file.hpp"

#include <cstring>

#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"
#include "strata/os/file.hpp"

namespace strata::app {
namespace {

namespace fs = std::filesystem;

std::string from_utf16(std::string_view bytes, const fs::path& origin) {
  std::u16string units(bytes.size() / 2, u'\0');
  std::memcpy(units.data(), bytes.data(), units.size() * 2);
  try {
    const std::u8string text = fs::path(units).u8string();
    return {text.begin(), text.end()};
  } catch (const fs::filesystem_error&) {
    detail::fail("{} is not valid UTF-16; save it as UTF-8", origin.string());
  }
}

}  // namespace

std::string decode_text(std::string bytes, const fs::path& origin) {
  if (bytes.starts_with("\xFF\xFE")) bytes = from_utf16(bytes, origin);
  bytes.erase(0, bytes.size() - detail::without_byte_order_mark(bytes).size());
  return bytes;
}

std::string read_text_file(const fs::path& path, std::uint64_t largest) {
  return decode_text(detail::read_whole_file(path, largest), path);
}

}  // namespace strata::app
