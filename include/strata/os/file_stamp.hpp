#pragma once

#include <cstdint>

namespace strata::detail {

class file;

/// Changes when a file is written to or truncated, and not when it is renamed, deleted or replaced by
/// another.
struct file_stamp {
  std::uint64_t size = 0;
  std::int64_t modified = 0;  ///< In the system's finest unit, from its own epoch.

  friend bool operator==(file_stamp, file_stamp) = default;
};

/// Of the open file as it is now; all zeros if the system cannot say. Takes about a microsecond.
file_stamp stamp_of(const file& source);

}  // namespace strata::detail
