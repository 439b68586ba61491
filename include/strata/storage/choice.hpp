#pragma once

// Chooses the storage policy and its RAM budget from the sizes of the model and the machine.

#include <optional>
#include <string>

#include "strata/options.hpp"
#include "strata/os/drive_probe.hpp"

namespace strata::detail {

/// The inputs to `choose_storage`. Sizes are in bytes.
struct storage_facts {
  std::uint64_t experts = 0;  ///< The total size of all routed experts.
  /// The size of the core: experts that could stay in VRAM and so need no copy in RAM.
  std::uint64_t device_core = 0;
  bool device_holds_all = false;
  std::uint64_t spare_ram = 0;  ///< RAM left after the engine's buffers and a reserve for the OS.
  std::uint64_t overhead = 0;   ///< RAM for a policy's read buffers. It needs none if it holds every expert.
  std::optional<std::uint64_t> budget{};  ///< The user's limit on the RAM that holds experts, if any.
  bool in_ram = false;                    ///< The model's files are already in RAM.
  drive_probe drive{};
};

struct storage_choice {
  storage_kind kind = storage_kind::mmap;
  std::string reason;
  /// RAM for experts. For `mmap`, this is what the OS page cache is expected to hold.
  std::uint64_t budget = 0;
  bool has_transit = false;     ///< The policy needs transit slots and read buffers, and they fit.
  std::uint64_t ram_bytes = 0;  ///< The total RAM that the policy allocates.
};

/// Resolves `automatic` to a policy, and sizes its RAM. Throws, naming the option to change, if the policy
/// that was `asked` for does not fit.
storage_choice choose_storage(storage_kind asked, const storage_facts& facts);

/// If loading was far slower than it should be, returns the likely cause and remedy. Otherwise it is empty.
std::string diagnose_load(std::uint64_t bytes, double seconds, const drive_probe& drive, bool low_priority);

}  // namespace strata::detail
