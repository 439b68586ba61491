#pragma once

#include <algorithm>
#include <cstring>

#include "strata/backend/concept.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/stopwatch.hpp"

namespace strata::detail {

/// In bytes a second.
struct bandwidths {
  double device = 0;  ///< The device reading its own memory.
  double pcie = 0;    ///< From pinned memory to the device.
  double host = 0;    ///< The engine's threads reading RAM.
};

/// The best of a few tries.
inline double rate_of(std::size_t bytes, const std::function<void()>& work) {
  double least = 1e9;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const stopwatch watch;
    work();
    least = std::min(least, watch.seconds());
  }
  return static_cast<double>(bytes) / std::max(least, 1e-9);
}

template <backend Backend>
double copy_rate(Backend& device, std::byte* to, const std::byte* from, std::size_t bytes) {
  return rate_of(bytes, [&] {
    device.copy(queue::transfer, to, from, bytes);
    device.wait(device.mark(queue::transfer));
  });
}

/// The device reading its own memory, of which this takes `bytes` meanwhile.
template <backend Backend>
double own_memory_rate(Backend& device, std::size_t bytes) {
  const memory own = device.allocate(bytes);
  return 2 * copy_rate(device, own.get(), own.get() + bytes / 2, bytes / 2);
}

/// Takes about a second, and 512 MiB of RAM and of the device's memory meanwhile: more than any cache holds.
template <backend Backend>
bandwidths measure_bandwidths(Backend& device) {
  constexpr std::size_t bytes = 512 * mib;
  constexpr std::size_t piece = 2 * mib, cache_line = 64;
  const memory pinned = device.allocate_pinned(bytes);
  device.for_each(bytes / piece, [&](int i) { std::memset(pinned.get() + i * piece, 1, piece); });
  bandwidths rates;
  // A byte of each cache line, so that only the RAM sets the pace. Windows' memchr is slower than RAM.
  rates.device = rates.host = rate_of(bytes, [&] {
    device.for_each(bytes / piece, [&](int i) {
      const volatile std::byte* start = pinned.get() + i * piece;
      for (std::size_t at = 0; at < piece; at += cache_line) [[maybe_unused]]
        const std::byte read = start[at];
    });
  });
  if (device.info().is_host) return rates;
  rates.pcie = copy_rate(device, device.allocate(bytes).get(), pinned.get(), bytes);
  rates.device = own_memory_rate(device, bytes);
  return rates;
}

}  // namespace strata::detail
