#pragma once

#include <cstdint>
#include <string_view>

namespace strata::detail {

// `root` is the folder under which the system describes itself, in proc/ and sys/.

/// The bytes that this process can still take without swapping or being killed: the least of what the system
/// has available and the room in each control group above it. File cache that can be dropped counts as room.
/// On Windows it is the least of the available RAM, the commit that is left and the room in a job object.
std::uint64_t available_memory(std::string_view root = "/");

/// The machine's RAM, or a control group's limit where that is lower.
std::uint64_t total_memory(std::string_view root = "/");

}  // namespace strata::detail
