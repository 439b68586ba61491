#pragma once

// Measures the bandwidths of VRAM, PCIe and RAM, which the speed model needs.

#include <algorithm>
#include <cstring>

#include "strata/backend/concept.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/stopwatch.hpp"

namespace strata::detail {

/// In bytes a second.
struct bandwidths {
  double device = 0;  ///< The device reading its own memory.
  double pcie = 0;    ///< Copies from pinned RAM to the device. 0 if the device is the CPU.
  double host = 0;    ///< The engine's CPU threads reading RAM.
  double gemv = 0;    ///< The weights that the device's GEMV gets through, which its arithmetic may limit.
};

/// Returns the bytes a second of `work`, which moves `bytes`, from the fastest of three runs.
inline double rate_of(std::size_t bytes, const std::function<void()>& work) {
  double least = 1e9;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const stopwatch watch;
    work();
    least = std::min(least, watch.seconds());
  }
  return static_cast<double>(bytes) / std::max(least, 1e-9);
}

/// A small copy is repeated, since it could fit between another program's turns at the copy engine.
template <backend Backend>
double copy_rate(Backend& device, std::byte* to, const std::byte* from, std::size_t bytes) {
  const std::size_t copies = std::clamp<std::size_t>(256 * mib / std::max<std::size_t>(bytes, 1), 1, 16);
  return rate_of(copies * bytes, [&] {
    for (std::size_t i = 0; i < copies; ++i) device.copy(queue::transfer, to, from, bytes);
    device.wait(device.mark(queue::transfer));
  });
}

/// The bandwidth of the device's own memory. It allocates `bytes` there and copies one half to the other. A
/// copy both reads and writes each byte, hence the factor of 2.
template <backend Backend>
double own_memory_rate(Backend& device, std::size_t bytes) {
  const memory own = device.allocate(bytes);
  return 2 * copy_rate(device, own.get(), own.get() + bytes / 2, bytes / 2);
}

/// Times the GEMV of a decode step on about `bytes` of weights in a common format.
template <backend Backend>
double gemv_rate(Backend& device, std::size_t bytes) {
  constexpr int columns = 2560;
  matrix weights{.format = weight_format::q4_k, .columns = columns};
  weights.rows = static_cast<int>(bytes / weights.row_bytes());
  window one{.rows = 1, .context = 1};
  one.workspace_size = Backend::workspace_bytes({.widest_input = columns}, pass::decode, 1, 1);
  const memory stored = device.allocate(Backend::matrix_bytes(weights)),
               input = device.allocate(sizeof(float) * columns),
               out = device.allocate(sizeof(float) * weights.rows),
               workspace = device.allocate(one.workspace_size);
  weights.data = stored.get();
  one.workspace = workspace.get();
  device.clear(weights.data, Backend::matrix_bytes(weights));  // Untouched pages would all be the same page.
  project_op op{.input = reinterpret_cast<const float*>(input.get()), .count = 1};
  op.targets[0] = {weights, reinterpret_cast<float*>(out.get())};
  return rate_of(bytes, [&] {
    device.run(one, op);
    device.wait(device.mark(queue::compute));
  });
}

/// Takes about a second. It temporarily allocates 512 MiB of RAM and of the device's memory, which is more
/// than any hardware cache holds.
template <backend Backend>
bandwidths measure_bandwidths(Backend& device) {
  constexpr std::size_t bytes = 512 * mib;
  constexpr std::size_t piece = 2 * mib, cache_line = 64;
  const memory pinned = device.allocate_pinned(bytes);
  device.for_each(bytes / piece, [&](int i) { std::memset(pinned.get() + i * piece, 1, piece); });
  bandwidths rates;
  // Reads one byte of each cache line, so that only the RAM limits the speed. memchr would not do, since on
  // Windows it is slower than RAM.
  rates.device = rates.host = rate_of(bytes, [&] {
    device.for_each(bytes / piece, [&](int i) {
      const volatile std::byte* start = pinned.get() + i * piece;
      for (std::size_t at = 0; at < piece; at += cache_line) [[maybe_unused]]
        const std::byte read = start[at];
    });
  });
  rates.gemv = gemv_rate(device, bytes / 2);
  if (device.info().is_host) return rates;
  rates.pcie = copy_rate(device, device.allocate(bytes).get(), pinned.get(), bytes);
  rates.device = own_memory_rate(device, bytes);
  return rates;
}

}  // namespace strata::detail
