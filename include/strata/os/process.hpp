#pragma once

// Facts about the current process and its surroundings.

#include <cstdint>
#include <filesystem>
#include <optional>

namespace strata::detail {

/// The bytes that this process has read from disk so far, excluding page cache hits. Unset where the OS does
/// not tell the two apart, as on Windows.
std::optional<std::uint64_t> bytes_read_from_drives();

/// Whether this process has a low I/O priority, as under `ionice -c 3` or in a task that Windows' Task
/// Scheduler started with its defaults.
bool reads_have_low_priority();

/// Stops child processes from inheriting the socket, so that they cannot hold it open.
void keep_from_children(std::intptr_t socket);

/// The user's cache folder: $XDG_CACHE_HOME or ~/.cache, or %LOCALAPPDATA% on Windows. It may not exist yet.
/// Empty if the user has none.
std::filesystem::path user_cache_folder();

/// The CPU time used by all the threads of this process.
double process_cpu_seconds();

/// Whether stderr is a terminal that understands escape sequences.
bool errors_go_to_terminal();

}  // namespace strata::detail
