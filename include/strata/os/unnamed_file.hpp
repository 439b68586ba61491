#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "strata/os/file.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail {

/// Whether a file is named "strata-", 16 hexadecimal digits and `extension`, which includes its dot.
bool has_generated_name(const std::filesystem::path& path, std::string_view extension);

/// Makes a file on the disk of `folder`, has `fill` append to it, and gives it open for reading. It loses its
/// name before it holds a byte, so the system frees it when it is closed, even by a crash. Its `size()` is 0.
std::shared_ptr<const file> write_unnamed_file(const std::filesystem::path& folder,
                                               const std::function<void(staged_file&)>& fill);

/// Some of Windows' file systems keep such a file's name until it is closed, and so after a power cut. This
/// removes those.
void remove_unnamed_leftovers(const std::filesystem::path& folder);

}  // namespace strata::detail
