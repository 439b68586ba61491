#pragma once

#include <cstdint>
#include <string_view>

namespace strata::detail {

// How much RAM this process may use. `root` is the folder that holds proc/ and sys/; tests pass a fake one.

/// The bytes that this process can still allocate without swapping or being killed: the minimum of the
/// available RAM and the headroom in each enclosing cgroup. Reclaimable page cache counts as available. On
/// Windows it is the minimum of the available RAM, the remaining commit and the job object's headroom.
std::uint64_t available_memory(std::string_view root = "/");

/// The machine's RAM in bytes, or the cgroup's limit if that is lower.
std::uint64_t total_memory(std::string_view root = "/");

}  // namespace strata::detail
