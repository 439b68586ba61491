#pragma once

// Temporary files that have no name, and so disappear when they are closed.

#include <functional>
#include <memory>
#include <string_view>

#include "strata/os/file.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail {

/// Whether a file is named "strata-", 16 hexadecimal digits and `extension`, which includes its dot. That is
/// the form of the names that Strata makes up for its own files.
bool has_generated_name(const std::filesystem::path& path, std::string_view extension);

/// Creates a file on the disk that holds `folder`, calls `fill` to write it, and returns it open for reading.
/// The file is unlinked before any data is written, so the OS frees it when it is closed, even after a crash.
/// Its `size()` is 0, because it was opened while empty.
std::shared_ptr<const file> write_unnamed_file(const std::filesystem::path& folder,
                                               const std::function<void(staged_file&)>& fill);

/// Some Windows file systems keep the name of a file from `write_unnamed_file` until it is closed, so a power
/// cut can leave it behind. This deletes those leftovers from `folder`.
void remove_unnamed_leftovers(const std::filesystem::path& folder);

}  // namespace strata::detail
