#pragma once

// Chooses the storage policy and its RAM budget from the sizes of the model and the machine.

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "strata/options.hpp"
#include "strata/os/drive_probe.hpp"
#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// The facts about the model and the machine from which `choose_storage` picks a storage policy. Sizes are in
/// bytes.
struct storage_facts {
  std::uint64_t experts = 0;  ///< The total size of all routed experts.
  /// The size of the experts that could stay in VRAM for the long term (the expert cache's "core"), and so
  /// need no copy in RAM.
  std::uint64_t device_core = 0;
  bool device_holds_all = false;
  std::uint64_t spare_ram = 0;  ///< RAM left after the engine's buffers and a reserve for the OS.
  std::uint64_t overhead = 0;   ///< RAM for a policy's read buffers. It needs none if it holds every expert.
  std::optional<std::uint64_t> budget{};  ///< The user's limit on the RAM that holds experts, if any.
  bool in_ram = false;                    ///< The experts' files are already in RAM.
  drive_probe drive{};
};

/// Whether every file that holds some of `experts` is in RAM. It asks `is_cached` at most once about each.
bool are_in_ram(std::span<const layer_experts> experts, const std::function<bool(const file&)>& is_cached);

struct storage_choice {
  storage_kind kind = storage_kind::mmap;
  std::string reason;
  /// RAM for experts. For `mmap`, this is what the OS page cache is expected to hold.
  std::uint64_t budget = 0;
  /// The policy needs buffers for experts that it reads from disk but does not keep, and they fit in RAM.
  bool has_transit = false;
  std::uint64_t ram_bytes = 0;  ///< The total RAM that the policy allocates.
};

/// Resolves `storage_kind::automatic` to a policy, by the table in docs/storage.md, and sizes its RAM.
/// Throws, naming the option to change, if the policy that was `asked` for does not fit.
storage_choice choose_storage(storage_kind asked, const storage_facts& facts);

/// If loading was far slower than it should be, returns the likely cause and remedy. Otherwise it is empty.
std::string diagnose_load(std::uint64_t bytes, double seconds, const drive_probe& drive, bool low_priority);

}  // namespace strata::detail
