#include "strata/os/pages.hpp"

#include "strata/core/fail.hpp"
#include "strata/core/portable.hpp"
#include "strata/core/sizes.hpp"
#include "system.hpp"

namespace strata::detail {

std::size_t page_size() {
  static const std::size_t size = [] {
    SYSTEM_INFO system{};
    ::GetSystemInfo(&system);
    return system.dwPageSize;
  }();
  return size;
}

// Large pages need a privilege that ordinary users lack, so a large buffer is only aligned to their size.
page_buffer::page_buffer(std::size_t size) {
  if (size == 0) return;
  const std::size_t alignment = size >= huge_page_size ? huge_page_size : 1;
  void* region = size > PTRDIFF_MAX
                     ? nullptr
                     : ::VirtualAlloc(nullptr, size + alignment - 1, MEM_RESERVE, PAGE_READWRITE);
  auto* start = reinterpret_cast<std::byte*>(round_up(reinterpret_cast<std::size_t>(region), alignment));
  if (!region || !::VirtualAlloc(start, size, MEM_COMMIT, PAGE_READWRITE)) {
    if (region) ::VirtualFree(region, 0, MEM_RELEASE);
    fail("the system refused {} of memory; close other programs, enlarge the paging file or lower {}",
         format_bytes(size), option_name("ram_limit"));
  }
  bytes_ = {start, size};
}

page_buffer::~page_buffer() {
  MEMORY_BASIC_INFORMATION region{};
  if (!bytes_.empty() && ::VirtualQuery(bytes_.data(), &region, sizeof region) != 0)
    ::VirtualFree(region.AllocationBase, 0, MEM_RELEASE);
}

}  // namespace strata::detail
