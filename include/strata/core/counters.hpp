#pragma once

#include <cstdint>

namespace strata {

/// How many picks (one row's use of one expert) each part of the machine served.
struct pick_counts {
  std::uint64_t cache = 0;
  std::uint64_t prefetched = 0;  ///< In decode, by an expert that crossed PCIe on a guess, just in time.
  std::uint64_t pcie = 0;
  std::uint64_t cpu = 0;
  std::uint64_t skipped = 0;     ///< By a lossy routing policy.
  std::uint64_t pcie_bytes = 0;  ///< Of experts that crossed for these picks.
  std::uint64_t cpu_bytes = 0;   ///< Of experts that the CPU read for them.
  std::uint64_t fill_bytes = 0;  ///< Of experts that crossed ahead of need.
  double cpu_seconds = 0;        ///< In the CPU's experts.

  std::uint64_t total() const { return cache + prefetched + pcie + cpu + skipped; }
};

/// What an engine has done since its counters were last reset.
struct engine_counters {
  pick_counts prompt;
  pick_counts decode;
};

}  // namespace strata
