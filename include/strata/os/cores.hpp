#pragma once

#include <string_view>
#include <vector>

namespace strata::detail {

// Counting CPU cores and setting thread affinity. `root` is the folder that holds proc/ and sys/; tests pass
// a fake one.

/// Returns one logical CPU for each physical core that this process may use; never empty. Performance cores
/// come first, and equal cores are in ascending order. Pinning a thread does not change the result.
std::vector<int> physical_cores(std::string_view root = "/");

/// How many threads can busy-wait at once: the physical cores, capped by the cgroup's CPU quota. At least 1.
int usable_cores(std::string_view root = "/");

/// Pins the calling thread to one logical CPU. Returns false, changing nothing, if the OS refuses.
bool pin_this_thread(int cpu);

/// Removes one logical CPU from the calling thread's affinity mask. Returns false, changing nothing, if that
/// would leave no CPU.
bool keep_this_thread_off(int cpu);

}  // namespace strata::detail
