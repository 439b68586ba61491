#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace strata::detail {

/// Finds any of a few strings in a stream, holding back only the bytes that could still begin one.
class marker_search {
 public:
  /// No marker may be empty.
  explicit marker_search(const std::vector<std::string_view>& markers);

  /// Appends to `passed` what is now known to be no marker. Returns the longest marker that `byte` completes,
  /// after which the search starts afresh, or nothing.
  std::string_view push(char byte, std::string& passed);

  /// Gives up what is held, and starts afresh.
  std::string release();
  bool holds_nothing() const { return held_.empty(); }

 private:
  /// One search by Knuth, Morris and Pratt.
  struct marker {
    std::string text;
    std::vector<std::size_t> borders;  ///< For each length matched, the next shorter that is matched too.
    std::size_t matched = 0;

    std::size_t after(std::size_t length, char byte) const;
  };

  std::vector<marker> markers_;
  std::string held_;
};

}  // namespace strata::detail
