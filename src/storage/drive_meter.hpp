#pragma once

#include <utility>

#include "strata/os/process.hpp"

namespace strata::detail {

/// Measures how many of the bytes read through the page cache really came from the disk.
class drive_meter {
 public:
  /// Returns the bytes read from disk since the last call. Where the OS does not report that, it returns
  /// `asked`, the bytes that were requested.
  std::uint64_t count(std::uint64_t asked) {
    const std::optional<std::uint64_t> now = bytes_read_from_drives();
    return now ? *now - std::exchange(last_, *now) : asked;
  }

 private:
  std::uint64_t last_ = bytes_read_from_drives().value_or(0);
};

}  // namespace strata::detail
