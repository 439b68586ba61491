#pragma once

// Helpers that trim and split a `string_view` without copying it.

#include <algorithm>
#include <string_view>

namespace strata::detail {

inline constexpr std::string_view white_space = " \t\r\n";

constexpr bool is_white_space(char byte) { return white_space.find(byte) != std::string_view::npos; }

constexpr std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_white_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_white_space(text.back())) text.remove_suffix(1);
  return text;
}

/// Removes the byte order mark that some editors put at the start of a UTF-8 file.
constexpr std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(mark) ? mark.size() : 0);
}

/// Returns the text before the first `separator` (all of it if there is none), and removes that text and the
/// separator from the front of `text`.
constexpr std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(front.size() + 1, text.size()));
  return front;
}

}  // namespace strata::detail
