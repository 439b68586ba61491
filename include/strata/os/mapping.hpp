#pragma once

#include <cstddef>
#include <span>

namespace strata::detail {

class file;

/// A whole file, mapped read-only. It may outlive the `file` that it was made from.
///
/// Touching a page that the file has lost does not end the process: the page reads as zeros from then on, and
/// the mapping is `damaged`. So ask after using the bytes, and before trusting the result. (Windows lets
/// nobody truncate a mapped file.)
class mapping {
 public:
  explicit mapping(const file& source);
  mapping(mapping&& other) noexcept;
  mapping& operator=(mapping&& other) noexcept;
  ~mapping();

  std::span<const std::byte> bytes() const { return bytes_; }

  /// Asks the system to start reading a range. Only a hint: it cannot fail, and is cut off at the end.
  void will_need(std::size_t offset, std::size_t size) const;

  /// Whether all of a range within the file can be touched without waiting for the drive. Only an estimate:
  /// Windows knows just the pages that this process has touched.
  bool in_memory(std::size_t offset, std::size_t size) const;

  bool damaged() const;

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace strata::detail
