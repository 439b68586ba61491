#pragma once

// Chooses and opens the folder for the prefix cache's disk tier.

#include "strata/core/log.hpp"
#include "strata/kv/prefix_cache.hpp"

namespace strata::detail::serve {

/// The folder for conversations that the setting "auto" stands for. Empty if the user has no cache folder.
std::filesystem::path auto_conversation_folder();

/// Opens one disk tier for all the engines that the server will load, and logs what will stay on disk. If
/// `conversations` names no folder, nothing outlives the process: with `allow_temporary`, snapshots then go
/// to unnamed files in the first writable temporary folder. Throws if a named folder cannot be created.
void open_prefix_cache_disk(prefix_cache_options& conversations, bool allow_temporary,
                            const log_callback& log);

}  // namespace strata::detail::serve
