// The move operations of the classes that own a handle or memory, which are the same on every OS.

#include <utility>

#include "strata/os/file.hpp"
#include "strata/os/mapping.hpp"
#include "strata/os/pages.hpp"

namespace strata::detail {

file::file(file&& other) noexcept
    : path_(std::move(other.path_)), size_(other.size_), handle_(std::exchange(other.handle_, -1)) {}

file& file::operator=(file&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(size_, other.size_);
  std::swap(handle_, other.handle_);
  return *this;
}

mapping::mapping(mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

mapping& mapping::operator=(mapping&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

page_buffer::page_buffer(page_buffer&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

page_buffer& page_buffer::operator=(page_buffer&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

}  // namespace strata::detail
