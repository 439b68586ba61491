#include "strata/os/mapping.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "last_error.hpp"
#include "strata/core/fail.hpp"
#include "strata/os/file.hpp"
#include "strata/os/pages.hpp"

namespace strata::detail {

mapping::mapping(const file& source) {
  if (source.size() == 0) return;
  void* start = ::mmap(nullptr, source.size(), PROT_READ, MAP_SHARED, static_cast<int>(source.handle()), 0);
  if (start == MAP_FAILED) {
    const std::string cause = describe_error();
    fail("cannot map {}: {}; move it to a local disk, or raise ulimit -v", source.path().string(), cause);
  }
  bytes_ = {static_cast<const std::byte*>(start), source.size()};
}

mapping::mapping(mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

mapping& mapping::operator=(mapping&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

mapping::~mapping() {
  if (!bytes_.empty()) ::munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void mapping::will_need(std::size_t offset, std::size_t size) const {
  if (offset >= bytes_.size()) return;
  // Linux reads at most one read-ahead window for each call, and this is the default window.
  constexpr std::size_t window = std::size_t{128} << 10;
  const std::size_t end = offset + std::min(size, bytes_.size() - offset);
  for (std::size_t at = offset - offset % page_size(); at < end; at += window)
    ::madvise(const_cast<std::byte*>(bytes_.data() + at), std::min(window, end - at), MADV_WILLNEED);
}

}  // namespace strata::detail
