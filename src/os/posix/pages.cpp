#include "strata/os/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

#include "strata/core/fail.hpp"
#include "strata/core/portable.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail {

std::size_t page_size() { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

page_buffer::page_buffer(std::size_t size) {
  if (size == 0) return;
  const bool huge = size >= huge_page_size;
  const std::size_t slack = huge ? huge_page_size : 0;
  void* region = size > PTRDIFF_MAX ? MAP_FAILED
                                    : ::mmap(nullptr, size + slack, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (region == MAP_FAILED)
    fail("the system refused {} of memory; close other programs or lower {}", format_bytes(size),
         option_name("ram_limit"));

  auto* start = static_cast<std::byte*>(region);
  if (huge) {  // Keep the aligned part, and return the slack on either side of it.
    const auto address = reinterpret_cast<std::uintptr_t>(region);
    const std::size_t before = round_up<std::uintptr_t>(address, huge_page_size) - address;
    if (before > 0) ::munmap(start, before);
    start += before;
    ::munmap(start + round_up(size, page_size()), slack - before);
    ::madvise(start, size, MADV_HUGEPAGE);
  }
  bytes_ = {start, size};
}

page_buffer::~page_buffer() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

}  // namespace strata::detail
