#pragma once

// Statistics of a running engine: where the selected experts ran, and how many bytes moved for them.

#include <cstdint>
#include <initializer_list>

namespace strata {

/// Counts selections by where the expert ran. A selection (a "pick") is one token's choice of one expert.
struct pick_counts {
  std::uint64_t cache = 0;  ///< Served from the expert cache on the device.
  /// Decode misses that ran on the GPU because a prefetch delivered the expert just in time.
  std::uint64_t prefetched = 0;
  std::uint64_t pcie = 0;  ///< Misses whose expert was copied to the GPU over PCIe and ran there.
  std::uint64_t cpu = 0;   ///< Misses whose expert ran on the CPU.
  /// Not run: dropped by a lossy routing policy or, even with exact routing, selected by the draft (MTP)
  /// layer while the expert was not in RAM. Drafts never wait for the disk.
  std::uint64_t skipped = 0;
  std::uint64_t pcie_bytes = 0;   ///< Expert weights copied to the GPU for these selections.
  std::uint64_t cpu_bytes = 0;    ///< Expert weights that the CPU read for these selections.
  std::uint64_t fill_bytes = 0;   ///< Expert weights copied to the GPU by prefetches and cache refills.
  std::uint64_t drive_bytes = 0;  ///< Bytes that the storage policy read from disk meanwhile.
  double cpu_seconds = 0;         ///< Time spent running experts on the CPU.
  double drive_seconds = 0;       ///< Time spent waiting for the disk.

  std::uint64_t total() const { return cache + prefetched + pcie + cpu + skipped; }

  pick_counts& operator+=(const pick_counts& other) {
    detail_for_each_member([&](auto member) { this->*member += other.*member; });
    return *this;
  }

  template <class Visit>
  static void detail_for_each_member(Visit visit) {
    for (const auto count : {&pick_counts::cache, &pick_counts::prefetched, &pick_counts::pcie,
                             &pick_counts::cpu, &pick_counts::skipped, &pick_counts::pcie_bytes,
                             &pick_counts::cpu_bytes, &pick_counts::fill_bytes, &pick_counts::drive_bytes})
      visit(count);
    visit(&pick_counts::cpu_seconds);
    visit(&pick_counts::drive_seconds);
  }
};

/// An engine's running totals, kept separately for prefill (`prompt`) and decode.
struct engine_counters {
  pick_counts prompt;
  pick_counts decode;
  /// Decode steps in which a GPU kernel gave up waiting for the host to handle its cache misses. Each cost
  /// half a second, and was then run again.
  std::uint64_t timed_out_steps = 0;

  engine_counters& operator+=(const engine_counters& other) {
    prompt += other.prompt;
    decode += other.decode;
    timed_out_steps += other.timed_out_steps;
    return *this;
  }
};

}  // namespace strata
