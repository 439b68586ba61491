#pragma once

#include <cstddef>
#include <span>

namespace strata::detail {

class file;

/// A whole file, mapped read-only. It may outlive the `file` that it was made from.
class mapping {
 public:
  explicit mapping(const file& source);
  mapping(mapping&& other) noexcept;
  mapping& operator=(mapping&& other) noexcept;
  ~mapping();

  std::span<const std::byte> bytes() const { return bytes_; }

  /// Asks the system to start reading a range. Only a hint: it cannot fail, and is cut off at the end.
  void will_need(std::size_t offset, std::size_t size) const;

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace strata::detail
