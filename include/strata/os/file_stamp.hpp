#pragma once

// Two ways to tell whether a file has changed: a stamp for use within a run, and an identity across runs.

#include <cstdint>
#include <string>

namespace strata::detail {

class file;

/// An open file's size and modification time. It changes when the file is written to or truncated, but not
/// when it is renamed, deleted or replaced by another.
struct file_stamp {
  std::uint64_t size = 0;
  std::int64_t modified = 0;  ///< In the OS's own time unit and epoch, so only good for comparing.

  friend bool operator==(file_stamp, file_stamp) = default;
};

/// The open file's current stamp, or all zeros if the OS cannot supply it. Takes about a microsecond.
file_stamp stamp_of(const file& source);

/// A one-line fingerprint that stays the same across runs only for the same, unchanged file. It includes the
/// inode number and the ctime, which a copy cannot preserve as it can the size and the mtime. Renaming the
/// file or changing its permissions may change it too. Throws if the OS cannot supply it.
std::string identity_of(const file& source);

}  // namespace strata::detail
