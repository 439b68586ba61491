#pragma once

#include <cstddef>
#include <span>

namespace strata::detail {

class file;

/// A read-only memory mapping of a whole file. It may outlive the `file` that it was made from.
///
/// If a page cannot be read, because the file was truncated or the disk failed, touching it does not crash
/// the process. The page reads as zeros from then on, and `damaged` becomes true. So check `damaged` after
/// using the bytes and before trusting the result. (Windows does not allow a mapped file to be truncated.)
class mapping {
 public:
  explicit mapping(const file& source);
  mapping(mapping&& other) noexcept;
  mapping& operator=(mapping&& other) noexcept;
  ~mapping();

  std::span<const std::byte> bytes() const { return bytes_; }

  /// Asks the OS to start reading a range into the page cache. This is only a hint: it cannot fail, and the
  /// range is clipped to the file.
  void will_need(std::size_t offset, std::size_t size) const;

  /// Whether all of a range within the file can be accessed without waiting for the disk. This is only an
  /// estimate: Windows reports just the pages that this process has touched.
  bool in_memory(std::size_t offset, std::size_t size) const;

  bool damaged() const;

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace strata::detail
