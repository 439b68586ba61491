#pragma once

// Walks the caches, and works out which item each file belongs to.

#include <map>
#include <set>

#include "strata/hub/inventory.hpp"

namespace strata::detail {

struct scanned_file {
  std::uint64_t disk_usage::* kind = &disk_usage::downloaded;
  std::uint64_t bytes = 0;       ///< 0 for a symbolic link.
  std::filesystem::path lock;    ///< What a process holds while it writes this file. May be empty.
  std::set<std::string> owners;  ///< The names of the items that use it.
};

struct scanned_item {
  /// A repository's folder in the cache, or a checkpoint's folder of conversions. Empty for a profile.
  std::filesystem::path home;
  std::string repository;  ///< hf:OWNER/REPO, if it comes from a cached one.
  std::string quant;       ///< Empty unless it is a GGUF model.
  bool converted = false;
  bool is_projector = false;
};

struct cache_scan {
  std::map<std::string, scanned_item> items;
  std::map<std::filesystem::path, scanned_file> files;
};

/// Throws if a folder cannot be read, since a file might then seem unshared when it is not.
cache_scan scan_caches(const hub_settings& settings);

/// The files and symbolic links at any depth in `folder`, sorted. Links to folders are not followed.
std::vector<std::filesystem::path> entries_under(const std::filesystem::path& folder);

}  // namespace strata::detail
