#pragma once

// Works out what the backslashes mean in a JSON string that a model may not have escaped.

#include <string_view>

namespace strata::detail {

constexpr bool is_among(char byte, std::string_view bytes) {
  return bytes.find(byte) != std::string_view::npos;
}

/// Which backslashes in a string literal start an escape. The others stand for themselves.
enum class escaping {
  all,
  lines,    ///< Only `\n`, `\r`, `\t`, `\u`, `\\` and the escaped quote: text of several lines.
  doubled,  ///< Only `\\` and the escaped quote.
  quotes,   ///< Only the escaped quote.
  none,     ///< Python's raw string.
};

/// Judges from `text`, the start of a string literal after its opening `quote`. The result is `all` unless
/// some backslash starts no valid escape.
escaping find_escaping(std::string_view text, char quote);

/// Returns the characters that form an escape after a backslash.
std::string_view escapes_of(escaping how, char quote);

}  // namespace strata::detail
