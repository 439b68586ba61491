#pragma once

#include <cstddef>
#include <span>

namespace strata::detail {

std::size_t page_size();

/// Zeroed, page-aligned memory allocated directly from the OS, which backs each page on first touch. A buffer
/// of at least `huge_page_size` is aligned to that size, and on Linux asks for transparent huge pages.
class page_buffer {
 public:
  static constexpr std::size_t huge_page_size = std::size_t{2} << 20;

  page_buffer() = default;
  explicit page_buffer(std::size_t size);
  page_buffer(page_buffer&& other) noexcept;
  page_buffer& operator=(page_buffer&& other) noexcept;
  ~page_buffer();

  std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace strata::detail
