// The emulator as a vendor. All work is done as it is added, so a stream is nothing and an event is a time.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "device.hpp"
#include "gpu/vendor.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::gpu {
namespace {

constexpr std::uint64_t card_bytes = 4 * gib;

std::uint64_t& time_of(const vendor::handle& event) { return *static_cast<std::uint64_t*>(event.get()); }

bool is_poison(const std::byte* margin) {
  return std::count(margin, margin + device_alignment, std::byte{emulator::poison}) == device_alignment;
}

}  // namespace

vendor::card vendor::open(int /*device*/) {
  return {.name = "Emulated GPU",
          .total_bytes = card_bytes,
          .limits = {.multiprocessors = 3, .max_shared_bytes = emulator::max_shared_bytes}};
}

void vendor::select(int /*device*/) {}

std::uint64_t vendor::free_bytes() { return card_bytes; }

/// Poisoned, with a margin on either side that must still be so at the end.
memory vendor::allocate(std::size_t bytes) {
  constexpr std::align_val_t alignment{device_alignment};
  auto* start = static_cast<std::byte*>(operator new(bytes + 2 * device_alignment, alignment));
  std::memset(start, emulator::poison, bytes + 2 * device_alignment);
  const auto release = [=](std::byte* address) {
    if (!is_poison(start) || !is_poison(address + bytes)) {
      std::fprintf(stderr, "a kernel wrote outside an allocation of %zu bytes; fix the kernel\n", bytes);
      std::abort();
    }
    operator delete(start, alignment);
  };
  return {start + device_alignment, release};
}

memory vendor::allocate_pinned(std::size_t bytes) { return allocate(bytes); }

memory vendor::pin(std::byte* pages, std::size_t /*bytes*/) { return {memory{}, pages}; }

vendor::handle vendor::create_stream() { return nullptr; }

void vendor::copy(const stream& /*on*/, void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}

void vendor::clear(const stream& /*on*/, void* to, std::size_t bytes) { std::memset(to, 0, bytes); }

void vendor::drain(const stream& /*on*/) {}

vendor::handle vendor::create_event(bool /*timed*/) { return std::make_shared<std::uint64_t>(); }

void vendor::signal(const stream& /*on*/, const handle& event) { time_of(event) = nanoseconds_now(); }

bool vendor::happened(const handle& /*event*/) { return true; }

void vendor::wait(const handle& /*event*/) {}

void vendor::hold(const stream& /*on*/, const handle& /*event*/) {}

double vendor::seconds_between(const handle& earlier, const handle& later) {
  return static_cast<double>(time_of(later) - time_of(earlier)) / 1e9;
}

}  // namespace strata::detail::gpu
