#pragma once

// Small cuts of text, none of which copies it.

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

/// Less the mark with which some editors begin UTF-8.
constexpr std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(mark) ? mark.size() : 0);
}

/// Gives what comes before the first `separator`, or else all, and takes both off the front of `text`.
constexpr std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(front.size() + 1, text.size()));
  return front;
}

}  // namespace strata::detail
