#pragma once

#include <cstddef>
#include <limits>
#include <string_view>

namespace strata::detail {

enum class json_limit { none, depth, values, members };

/// Limits on untrusted JSON, checked before it is parsed. nlohmann::json has none of its own: deep nesting
/// overflows the stack when a value is copied, each value takes many times more memory than its text, and
/// filling an ordered object takes time quadratic in its keys.
struct json_bounds {
  std::size_t depth = 0;                                          ///< Levels of nested arrays and objects.
  std::size_t values = std::numeric_limits<std::size_t>::max();   ///< In the document, besides the root.
  std::size_t members = std::numeric_limits<std::size_t>::max();  ///< Keys in any one object.

  /// The first limit that `text` exceeds. It scans only the punctuation, in linear time and much faster than
  /// a parser. `text` need not be valid JSON, but must not go to a parser that allows comments.
  json_limit first_exceeded(std::string_view text) const;
  /// Whether `text` is within all three limits, and so is safe to parse.
  bool admit(std::string_view text) const { return first_exceeded(text) == json_limit::none; }
};

}  // namespace strata::detail
