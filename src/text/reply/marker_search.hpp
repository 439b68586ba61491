#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace strata::detail {

/// Searches a byte stream for any of a few strings (markers), such as tags or stop strings. It holds back
/// only the bytes that could still be the start of one.
class marker_search {
 public:
  /// No marker may be empty.
  explicit marker_search(const std::vector<std::string_view>& markers);

  /// Consumes `byte`, and appends to `passed` the bytes that can no longer be part of a marker. Returns the
  /// longest marker that `byte` completes, or an empty view. After a match the search restarts.
  std::string_view push(char byte, std::string& passed);

  /// Returns the held-back bytes and restarts the search.
  std::string release();
  bool holds_nothing() const { return held_.empty(); }

 private:
  /// The Knuth-Morris-Pratt state for one marker.
  struct marker {
    std::string text;
    std::vector<std::size_t> borders;  ///< The KMP failure function, indexed by the length matched.
    std::size_t matched = 0;

    std::size_t after(std::size_t length, char byte) const;
  };

  std::vector<marker> markers_;
  std::string held_;
};

}  // namespace strata::detail
