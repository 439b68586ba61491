#include "strata/os/mapping.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "file_readers.hpp"
#include "strata/core/fail.hpp"
#include "strata/os/file.hpp"
#include "strata/os/pages.hpp"
#include "system.hpp"
// Must be included after windows.h.
#include <psapi.h>

namespace strata::detail {

using namespace windows;

namespace {

/// The registry of mapped views, for the exception handler. When a page cannot be read from disk, the whole
/// view is replaced with zeros, because Windows cannot unmap part of a view.
class view_list {
 public:
  /// The list is leaked on purpose, because a mapping may outlive any static object.
  static view_list& instance() {
    static view_list& list = *new view_list;
    return list;
  }

  void add(std::span<const std::byte> bytes) {
    const std::scoped_lock lock(mutex_);
    views_[bytes.data()] = {bytes.size()};
  }

  void remove(const std::byte* start) {
    const std::scoped_lock lock(mutex_);
    if (views_.extract(start).mapped().damaged) {
      ::VirtualFree(const_cast<std::byte*>(start), 0, MEM_RELEASE);
    } else {
      ::UnmapViewOfFile(start);
    }
  }

  bool damaged(const std::byte* start) {
    const std::scoped_lock lock(mutex_);
    return views_.at(start).damaged;
  }

 private:
  struct view {
    std::size_t size = 0;
    bool damaged = false;
  };

  view_list() { ::AddVectoredExceptionHandler(1, on_fault); }

  static LONG CALLBACK on_fault(EXCEPTION_POINTERS* fault) {
    const EXCEPTION_RECORD& record = *fault->ExceptionRecord;
    const bool lost = record.ExceptionCode == EXCEPTION_IN_PAGE_ERROR;
    const bool reading = (lost || record.ExceptionCode == EXCEPTION_ACCESS_VIOLATION) &&
                         record.ExceptionInformation[0] == EXCEPTION_READ_FAULT;
    return reading && instance().mend(reinterpret_cast<std::byte*>(record.ExceptionInformation[1]), lost)
               ? EXCEPTION_CONTINUE_EXECUTION
               : EXCEPTION_CONTINUE_SEARCH;
  }

  /// Handles a fault at `address`. Zero pages count against the commit limit, so each is committed only when
  /// it is touched.
  bool mend(std::byte* address, bool lost) {
    const std::scoped_lock lock(mutex_);
    const auto after = views_.upper_bound(address);
    if (after == views_.begin()) return false;
    auto& [start, found] = *std::prev(after);
    if (address >= start + found.size) return false;
    if (lost && !found.damaged) {
      found.damaged = ::UnmapViewOfFile(start) &&
                      ::VirtualAlloc(const_cast<std::byte*>(start), found.size, MEM_RESERVE, PAGE_NOACCESS);
    }
    return found.damaged && ::VirtualAlloc(address, 1, MEM_COMMIT, PAGE_READONLY);
  }

  std::mutex mutex_;
  std::map<const std::byte*, view> views_;
};

}  // namespace

mapping::mapping(const file& source) {
  if (source.size() == 0) return;
  const HANDLE section = ::CreateFileMappingW(native(source.handle()), nullptr, PAGE_READONLY, 0, 0, nullptr);
  const void* start = section ? ::MapViewOfFile(section, FILE_MAP_READ, 0, 0, source.size()) : nullptr;
  const DWORD code = ::GetLastError();
  if (section) ::CloseHandle(section);
  if (!start)
    fail("cannot map {}: {}; move it to a local disk", source.path().string(), describe_error(code));
  bytes_ = {static_cast<const std::byte*>(start), source.size()};
  view_list::instance().add(bytes_);
  note_reader(start, source, read_mode::cached);
}

mapping::~mapping() {
  if (bytes_.empty()) return;
  forget_reader(bytes_.data());
  view_list::instance().remove(bytes_.data());
}

void mapping::will_need(std::size_t offset, std::size_t size) const {
  if (offset >= bytes_.size()) return;
  WIN32_MEMORY_RANGE_ENTRY range{const_cast<std::byte*>(&bytes_[offset]),
                                 std::min(size, bytes_.size() - offset)};
  ::PrefetchVirtualMemory(::GetCurrentProcess(), 1, &range, 0);
}

bool mapping::in_memory(std::size_t offset, std::size_t size) const {
  if (offset > bytes_.size() || size > bytes_.size() - offset) return false;
  const std::size_t page = page_size();
  std::array<PSAPI_WORKING_SET_EX_INFORMATION, 128> pages{};
  for (std::size_t at = offset - offset % page; at < offset + size;) {
    DWORD count = 0;
    for (; count < pages.size() && at < offset + size; at += page)
      pages[count++].VirtualAddress = const_cast<std::byte*>(&bytes_[at]);
    if (!::QueryWorkingSetEx(::GetCurrentProcess(), pages.data(), count * sizeof pages[0]) ||
        !std::all_of(pages.begin(), pages.begin() + count,
                     [](const auto& one) { return one.VirtualAttributes.Valid; }))
      return false;
  }
  return true;
}

bool mapping::damaged() const { return !bytes_.empty() && view_list::instance().damaged(bytes_.data()); }

}  // namespace strata::detail
