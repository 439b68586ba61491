#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace strata::detail {

/// What this process has made drives read so far, without what the file cache served. Unset where the system
/// does not tell the two apart, as on Windows.
std::optional<std::uint64_t> bytes_read_from_drives();

/// Whether the system serves this process's reads after those of others, as under `ionice -c 3` or in a task
/// that Task Scheduler started with its defaults.
bool reads_have_low_priority();

/// Programs that this one starts will not have the socket, and so cannot hold it open.
void keep_from_children(std::intptr_t socket);

/// Where programs keep what they can make again: $XDG_CACHE_HOME or ~/.cache, or %LOCALAPPDATA%. It may not
/// exist yet. Empty if the user has none.
std::filesystem::path user_cache_folder();

/// The processor time that all this process's threads have had.
double process_cpu_seconds();

/// Whether stderr is a terminal that understands escape sequences.
bool errors_go_to_terminal();

}  // namespace strata::detail
