#pragma once

#include <string>

#include "strata/os/file.hpp"
#include "strata/os/file_stamp.hpp"

namespace strata::detail {

/// Notices that a file is no longer what it was. Ask after reading: if it is intact then, so are the bytes.
class file_watch {
 public:
  explicit file_watch(const file& source) : source_(&source), first_(stamp_of(source)) {}

  const file& source() const { return *source_; }

  /// The cause and the cure, or nothing while the file is intact.
  std::string problem() const;
  /// Throws the problem, if there is one.
  void check() const;

 private:
  const file* source_;
  file_stamp first_;
};

}  // namespace strata::detail
