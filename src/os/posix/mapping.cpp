#include "strata/os/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

#include "last_error.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/portable.hpp"
#include "strata/core/sizes.hpp"
#include "strata/os/file.hpp"
#include "strata/os/pages.hpp"

namespace strata::detail {
namespace {

/// The SIGBUS handler's record of one mapping. The entry is unused while `begin` is null.
struct guarded_range {
  std::atomic<const std::byte*> begin{nullptr};
  std::atomic<std::size_t> size{0};
  std::atomic<bool> damaged{false};
  std::atomic<bool> asks_page_map{false};  ///< Use /proc/self/pagemap instead of `mincore`.
};

std::array<guarded_range, 1024> guarded_ranges;
struct sigaction earlier_action{};
std::size_t guarded_page_size = 0;

guarded_range* range_at(const std::byte* address) {
  for (guarded_range& range : guarded_ranges)
    if (reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(range.begin.load()) <
        range.size)
      return &range;
  return nullptr;
}

/// The SIGBUS handler. For a fault in one of our mappings, it maps zeros from the faulting page to the end of
/// that mapping. Any other bus error is passed on to the previous handler.
void on_bus_error(int signal, siginfo_t* info, void* context) {
  auto* page = static_cast<std::byte*>(info->si_addr);
  if (guarded_range* range = info->si_code > 0 ? range_at(page) : nullptr) {
    range->damaged = true;
    page -= reinterpret_cast<std::uintptr_t>(page) % guarded_page_size;
    const std::size_t rest = range->begin.load() + range->size - page;
    if (::mmap(page, rest, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) return;
  }
  if (earlier_action.sa_flags & SA_SIGINFO) return earlier_action.sa_sigaction(signal, info, context);
  ::sigaction(signal, &earlier_action, nullptr);
  ::raise(signal);
}

void catch_bus_errors() {
  guarded_page_size = page_size();
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGBUS, &action, &earlier_action);
}

bool guard(std::span<const std::byte> bytes, bool asks_page_map) {
  static std::once_flag installed;
  std::call_once(installed, catch_bus_errors);
  for (guarded_range& range : guarded_ranges) {
    if (const std::byte* unused = nullptr; !range.begin.compare_exchange_strong(unused, bytes.data()))
      continue;
    range.damaged = false;
    range.asks_page_map = asks_page_map;
    range.size = bytes.size();
    return true;
  }
  return false;
}

constexpr std::size_t pages_at_once = 512;

/// Whether all `pages` pages are in the page cache. `pages` must not exceed `pages_at_once`.
bool are_cached(const std::byte* first, std::size_t pages) {
  std::array<unsigned char, pages_at_once> states{};
  return ::mincore(const_cast<std::byte*>(first), pages * page_size(), states.data()) == 0 &&
         std::ranges::all_of(std::span(states).first(pages),
                             [](unsigned char state) { return (state & 1) != 0; });
}

/// Whether `mincore` is useless for this file. If the user neither owns a file nor may write to it, Linux
/// reports every page as cached. This detects that by asking about a page far past the end.
bool hides_cache(const file& source) {
  const auto beyond = static_cast<off_t>(round_up(source.size(), gib) + gib);
  void* page = ::mmap(nullptr, page_size(), PROT_READ, MAP_SHARED, static_cast<int>(source.handle()), beyond);
  if (page == MAP_FAILED) return false;
  const bool hides = are_cached(static_cast<const std::byte*>(page), 1);
  ::munmap(page, page_size());
  return hides;
}

/// A descriptor for /proc/self/pagemap, which has a 64-bit entry for each page. Negative if it is
/// unavailable.
int page_map() {
  static const int descriptor = ::open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  return descriptor;
}

/// Like `are_cached`, but sees only the pages that this process has touched. A read with RWF_NOWAIT would see
/// more, but would also start fetching the pages that it asks about.
bool are_touched(const std::byte* first, std::size_t pages) {
  constexpr std::uint64_t present = std::uint64_t{1} << 63;
  std::array<std::uint64_t, pages_at_once> states{};
  const auto wanted = std::span(states).first(pages);
  const auto place =
      static_cast<off_t>(reinterpret_cast<std::uintptr_t>(first) / page_size() * sizeof present);
  return ::pread(page_map(), wanted.data(), wanted.size_bytes(), place) > 0 &&
         std::ranges::all_of(wanted, [](std::uint64_t state) { return (state & present) != 0; });
}

}  // namespace

mapping::mapping(const file& source) {
  if (source.size() == 0) return;
  void* start = ::mmap(nullptr, source.size(), PROT_READ, MAP_SHARED, static_cast<int>(source.handle()), 0);
  if (start == MAP_FAILED) {
    const std::string cause = describe_error();
    fail("cannot map {}: {}; move it to a local disk, or raise ulimit -v", source.path().string(), cause);
  }
  bytes_ = {static_cast<const std::byte*>(start), source.size()};
  if (guard(bytes_, hides_cache(source) && page_map() >= 0)) return;
  ::munmap(start, bytes_.size());
  fail("cannot map {}: {} files are mapped already; use {}", source.path().string(), guarded_ranges.size(),
       option_name("storage", "unbuffered"));
}

mapping::~mapping() {
  if (bytes_.empty()) return;
  guarded_range& range = *range_at(bytes_.data());
  range.size = 0;
  range.begin = nullptr;
  ::munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void mapping::will_need(std::size_t offset, std::size_t size) const {
  if (offset >= bytes_.size()) return;
  // Linux reads at most one read-ahead window for each call, and this is the default window.
  constexpr std::size_t window = std::size_t{128} << 10;
  const std::size_t end = offset + std::min(size, bytes_.size() - offset);
  for (std::size_t at = offset - offset % page_size(); at < end; at += window)
    ::madvise(const_cast<std::byte*>(bytes_.data() + at), std::min(window, end - at), MADV_WILLNEED);
}

bool mapping::in_memory(std::size_t offset, std::size_t size) const {
  if (bytes_.empty()) return size == 0;
  const auto are_there = range_at(bytes_.data())->asks_page_map ? are_touched : are_cached;
  const std::size_t page = page_size();
  const std::size_t end = round_up(offset + size, page) / page;
  for (std::size_t at = offset / page; at < end; at += pages_at_once)
    if (!are_there(bytes_.data() + at * page, std::min(pages_at_once, end - at))) return false;
  return true;
}

bool mapping::damaged() const { return !bytes_.empty() && range_at(bytes_.data())->damaged; }

}  // namespace strata::detail
