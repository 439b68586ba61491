#pragma once

#include <utility>

#include "strata/os/process.hpp"

namespace strata::detail {

/// Tells how much of what went through the system's cache came from the drive.
class drive_meter {
 public:
  /// Since the last call. Where the system does not say, all that was `asked` of it counts.
  std::uint64_t count(std::uint64_t asked) {
    const std::optional<std::uint64_t> now = bytes_read_from_drives();
    return now ? *now - std::exchange(last_, *now) : asked;
  }

 private:
  std::uint64_t last_ = bytes_read_from_drives().value_or(0);
};

}  // namespace strata::detail
