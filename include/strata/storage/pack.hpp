#pragma once

// Expert packs: an optional copy of a model's experts in which each expert is contiguous, so that loading one
// takes a single read instead of one for each of its three matrices.

#include <filesystem>
#include <memory>
#include <string_view>

#include "strata/core/progress.hpp"
#include "strata/os/file.hpp"
#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// The file name of a pack.
inline constexpr std::string_view pack_name = "experts.bin";

/// Writes a pack into `folder`, and returns its size in bytes. On failure an existing pack is left intact.
std::uint64_t write_pack(const expert_catalogue& experts, const std::filesystem::path& folder,
                         const progress_callback& progress);

/// Opens a pack, and redirects the catalogue `experts` to it. A pack with fewer layers covers the first ones.
/// The returned file must outlive `experts`. Throws, changing nothing, unless the pack is complete, newer
/// than the model's files, and holds exactly their experts. A pack that was not written from these very files
/// is compared with them byte for byte on first use, and the result is saved.
std::unique_ptr<file> open_pack(const std::filesystem::path& path, expert_catalogue& experts,
                                const progress_callback& progress = {});

}  // namespace strata::detail
