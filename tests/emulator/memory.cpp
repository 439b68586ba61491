// The emulator's implementation of the device and memory functions of gpu/vendor.hpp.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <new>

#include "device.hpp"
#include "gpu/vendor.hpp"
#include "memory.hpp"
#include "shared_limit.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::gpu {
namespace {

using emulator::driver;

enum class region_kind { vram, pinned, registered };

/// Tracks all memory that the GPU can access: VRAM, pinned allocations and registered host pages.
class region_list {
 public:
  /// Never destroyed, as a static back end may outlive it.
  static region_list& instance() {
    static region_list& list = *new region_list;
    return list;
  }

  std::uint64_t bytes_of(region_kind kind) {
    const std::lock_guard lock(mutex_);
    return totals_[kind];
  }

  /// Registers a region. Freeing it waits for all GPU work, as a real driver does, and then calls `release`.
  memory add(std::byte* start, std::size_t bytes, region_kind kind, std::function<void()> release) {
    const std::lock_guard lock(mutex_);
    sizes_[start] = bytes;
    totals_[kind] += bytes;
    return {start, [=, this, last = std::move(release)](std::byte* /*start*/) {
              emulator::finish_all_streams();
              const std::lock_guard again(mutex_);
              sizes_.erase(start);
              totals_[kind] -= bytes;
              if (kind != region_kind::vram && bytes > 0) is_exhausted = false;
              last();
            }};
  }

  bool has_one_that_holds(const std::byte* start, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto after = sizes_.upper_bound(start);
    return after != sizes_.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second;
  }

  /// Pinning was refused, and no pinned memory has been freed since.
  std::atomic<bool> is_exhausted = false;

 private:
  std::mutex mutex_;
  std::map<const std::byte*, std::size_t> sizes_;
  std::map<region_kind, std::uint64_t> totals_;
};

region_list& regions() { return region_list::instance(); }

bool is_poison(const std::byte* margin) {
  return std::count(margin, margin + device_alignment, std::byte{emulator::poison}) == device_alignment;
}

/// Allocates poisoned memory with a guard margin on each side. Freeing it aborts if a margin was overwritten.
memory allocate_with_margins(std::size_t bytes, region_kind kind) {
  emulator::require_room_to_allocate();
  constexpr std::align_val_t alignment{device_alignment};
  auto* start = static_cast<std::byte*>(operator new(bytes + 2 * device_alignment, alignment));
  std::memset(start, emulator::poison, bytes + 2 * device_alignment);
  return regions().add(start + device_alignment, bytes, kind, [=] {
    if (!is_poison(start) || !is_poison(start + device_alignment + bytes)) {
      std::fprintf(stderr, "a kernel wrote outside an allocation of %zu bytes; fix the kernel\n", bytes);
      std::abort();
    }
    operator delete(start, alignment);
  });
}

}  // namespace

std::uint64_t emulator::vram_bytes() { return regions().bytes_of(region_kind::vram); }

std::uint64_t emulator::pinned_bytes() {
  return regions().bytes_of(region_kind::pinned) + regions().bytes_of(region_kind::registered);
}

void emulator::require_room_to_allocate() {
  if (regions().is_exhausted) fail("the driver allocates nothing once pinned memory has run out; pin less");
}

void emulator::require_reachable(const void* start, std::size_t bytes) {
  if (!regions().has_one_that_holds(static_cast<const std::byte*>(start), bytes))
    fail("a copy of {} bytes leaves one allocation of device or pinned memory; use upload or download",
         bytes);
}

std::vector<vendor::listed_card> vendor::list_cards() { return {{emulator::card_bytes}}; }

vendor::card vendor::open(int /*device*/) {
  return {.name = "Emulated GPU",
          .total_bytes = emulator::card_bytes,
          .is_wddm = driver.is_wddm,
          .limits = {.multiprocessors = 3, .max_shared_bytes = emulator::shared_limit}};
}

void vendor::select(int /*device*/) {}

std::uint64_t vendor::free_bytes() { return emulator::card_bytes - emulator::vram_bytes(); }

std::optional<card_budgets> vendor::budgets(const card& /*opened*/) {
  return card_budgets{left_of(driver.vram_budget, emulator::vram_bytes()),
                      left_of(driver.pin_budget, emulator::pinned_bytes())};
}

memory vendor::allocate(std::size_t bytes) {
  if (bytes > free_bytes()) fail("the card has too little free memory; allocate less");
  if (emulator::vram_bytes() + bytes > driver.vram_budget)
    fail("Windows would page this VRAM to RAM, and say nothing; keep within its budget");
  return allocate_with_margins(bytes, region_kind::vram);
}

memory vendor::allocate_pinned(std::size_t bytes) {
  if (emulator::pinned_bytes() + bytes > driver.pin_budget) fail("the driver pins no more; pin less");
  return allocate_with_margins(bytes, region_kind::pinned);
}

memory vendor::pin(std::byte* pages, std::size_t bytes) {
  if (!pages) return nullptr;
  if (emulator::pinned_bytes() + bytes <= driver.pin_budget &&
      regions().bytes_of(region_kind::registered) + bytes <= driver.untold_pin_limit)
    return regions().add(pages, bytes, region_kind::registered, [] {});
  regions().is_exhausted = true;
  return nullptr;
}

}  // namespace strata::detail::gpu
