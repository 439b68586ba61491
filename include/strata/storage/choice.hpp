#pragma once

#include <optional>
#include <string>

#include "strata/options.hpp"
#include "strata/os/drive_probe.hpp"

namespace strata::detail {

/// What the choice of a policy goes by. Sizes are in bytes.
struct storage_facts {
  std::uint64_t experts = 0;
  std::uint64_t device_core = 0;  ///< Of experts that the device could keep for good, with no copy in RAM.
  bool device_holds_all = false;
  std::uint64_t spare_ram = 0;  ///< Once the engine's buffers and the system's reserve are set aside.
  std::uint64_t overhead = 0;   ///< That a policy takes for its reads, unless it holds every expert.
  std::optional<std::uint64_t> budget{};
  bool in_ram = false;  ///< The files lie in RAM already.
  drive_probe drive{};
};

struct storage_choice {
  storage_kind kind = storage_kind::mmap;
  std::string reason;
  std::uint64_t budget = 0;     ///< For `mmap`, what the system's cache can be expected to hold.
  bool has_transit = false;     ///< There is RAM for the overhead, and a use for it.
  std::uint64_t ram_bytes = 0;  ///< That the policy takes.
};

/// Throws, naming the setting to change, if what was `asked` for does not fit.
storage_choice choose_storage(storage_kind asked, const storage_facts& facts);

/// The likely cause and cure if loading went far slower than it should, or else nothing.
std::string diagnose_load(std::uint64_t bytes, double seconds, const drive_probe& drive, bool low_priority);

}  // namespace strata::detail
