#pragma once

#include <cstddef>
#include <limits>
#include <string_view>

namespace strata::detail {

enum class json_limit { none, depth, values, members };

/// The JSON library has no limits of its own. It copies values by recursion, spends on each many times the
/// byte that opens it, and fills an ordered object in quadratic time.
struct json_bounds {
  std::size_t depth = 0;
  std::size_t values = std::numeric_limits<std::size_t>::max();   ///< In all.
  std::size_t members = std::numeric_limits<std::size_t>::max();  ///< Of one object.

  /// The first limit that `text` exceeds. It scans only the punctuation, in linear time and much faster than
  /// a parser. `text` need not be valid JSON, but must not go to a parser that allows comments.
  json_limit first_exceeded(std::string_view text) const;
  /// Whether `text` is within all three limits, and so is safe to parse.
  bool admit(std::string_view text) const { return first_exceeded(text) == json_limit::none; }
};

}  // namespace strata::detail
