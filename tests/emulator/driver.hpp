#pragma once

// The emulated GPU's driver. By default it behaves as on Linux; tests can switch on Windows (WDDM) behaviour.

#include <cstdint>
#include <functional>

#include "gpu/stream.hpp"

namespace strata::detail::gpu::emulator {

inline constexpr std::uint64_t card_bytes = std::uint64_t{4} << 30;

/// Change these only while the GPU is idle. A back end reads `is_wddm` once, when it is constructed.
struct driver_habits {
  bool is_wddm = false;  ///< The driver identifies itself as WDDM, and reports the pin and VRAM budgets.

  /// The limit on all pinned memory, in bytes. Once pinning has been refused, every allocation fails until
  /// some pinned memory is freed.
  std::uint64_t pin_budget = UINT64_MAX;
  /// A further limit, in bytes, on pinning the program's own pages, which the driver does not report.
  std::uint64_t untold_pin_limit = UINT64_MAX;
  /// The driver reports all of `card_bytes` as available, but Windows would page VRAM beyond this many bytes
  /// out to RAM. The emulator makes that an error.
  std::uint64_t vram_budget = card_bytes;
  /// If set, a stream's work starts only when the stream is flushed, queried or waited for.
  bool holds_launches = false;
  /// If set, a kernel that waits for 2 s is an error, as under Windows' timeout detection (TDR).
  bool has_watchdog = false;
};

inline driver_habits driver;

/// The pinned memory and the VRAM that are now in use.
std::uint64_t pinned_bytes();
std::uint64_t vram_bytes();

/// Waits until the GPU has finished all submitted work. It does not flush work that streams still hold.
void await_idle_card();

/// Adds work to a stream, or to the graph that the stream is capturing. With a null stream it runs at once.
void enqueue(const stream& on, std::function<void()> work);

}  // namespace strata::detail::gpu::emulator
