#pragma once

#include <string>

#include "strata/os/file.hpp"
#include "strata/os/file_stamp.hpp"

namespace strata::detail {

/// Detects that an open file has been modified or truncated. Check it after reading: if the file is unchanged
/// then, the bytes that were read are valid.
class file_watch {
 public:
  explicit file_watch(const file& source) : source_(&source), first_(stamp_of(source)) {}

  const file& source() const { return *source_; }

  /// An error message if the file has changed, and otherwise empty.
  std::string problem() const;
  /// Throws `error` with that message if the file has changed.
  void check() const;

 private:
  const file* source_;
  file_stamp first_;
};

}  // namespace strata::detail
