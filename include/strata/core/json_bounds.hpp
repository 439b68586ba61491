#pragma once

#include <cstddef>
#include <limits>
#include <string_view>

namespace strata::detail {

/// The JSON library has no limits of its own. It copies values by recursion, spends on each many times the
/// byte that opens it, and fills an ordered object in quadratic time.
struct json_bounds {
  std::size_t depth = 0;
  std::size_t values = std::numeric_limits<std::size_t>::max();   ///< In all.
  std::size_t members = std::numeric_limits<std::size_t>::max();  ///< Of one object.

  /// Whether `text`, which need not be JSON, is safe to parse. Takes linear time.
  bool admit(std::string_view text) const;
};

}  // namespace strata::detail
