#include "mcp/transport.hpp"

#include <algorithm>
#include <cctype>

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::serve::mcp {

std::optional<std::string> line_reader::next() {
  const std::size_t end = bytes_.find('\n', searched_);
  if (end == std::string::npos) {
    bytes_.erase(0, start_);
    start_ = 0;
    searched_ = bytes_.size();
    check_size(bytes_.size());
    return std::nullopt;
  }
  std::string line = bytes_.substr(start_, end - start_);
  start_ = searched_ = end + 1;
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

void check_size(std::size_t bytes) {
  if (bytes > largest_message)
    fail("it sent more than {} at once; ask it for less", format_bytes(largest_message));
}

bool is_header_name(std::string_view text) {
  constexpr std::string_view marks = "!#$%&'*+-.^_`|~";
  return !text.empty() && std::ranges::all_of(text, [&](unsigned char c) {
    return std::isalnum(c) != 0 || marks.find(static_cast<char>(c)) != std::string_view::npos;
  });
}

bool is_printable_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
}

}  // namespace strata::detail::serve::mcp
