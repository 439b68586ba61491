#pragma once

// Where the files that Strata derives from a model are kept.

#include <fmt/core.h>

#include <cstdint>
#include <filesystem>

#include "conversion.hpp"
#include "strata/hub/digest.hpp"
#include "strata/os/process.hpp"

namespace strata::detail {

/// The folder under `cache` for every conversion of a checkpoint. It has a file `lock`, and a folder for each
/// version of the checkpoint.
inline std::filesystem::path conversion_folder(const checkpoint_source& source,
                                               const std::filesystem::path& cache) {
  return cache / fmt::format("{}-{:.12}", source.name,
                             digest(digest::algorithm::sha256).add(source.identity).finish());
}

/// The default folder for expert profiles. Empty if the user has no cache folder.
inline std::filesystem::path profile_folder() {
  const std::filesystem::path cache = user_cache_folder();
  return cache.empty() ? cache : cache / "strata" / "profiles";
}

/// The file name of a model's expert profile, from the path and the size of its first shard.
inline std::filesystem::path profile_name(const std::filesystem::path& shard, std::uint64_t size) {
  return shard.stem() += fmt::format("-{}.profile", size);
}

}  // namespace strata::detail
