#pragma once

// Lists and removes what the caches hold: downloads, conversions, and their expert packs and profiles.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "strata/hub/settings.hpp"

namespace strata::detail {

/// Sizes in bytes, by what the files are.
struct disk_usage {
  std::uint64_t downloaded = 0, converted = 0, packs = 0, profiles = 0;

  std::uint64_t total() const { return downloaded + converted + packs + profiles; }
};

/// Something that can be removed by name: one quant in all its revisions, a checkpoint, a conversion, or a
/// file that no single model owns.
struct stored_item {
  std::string name;  ///< hf:OWNER/REPO[:PART], or a path for what did not come from a cached repository.
  disk_usage bytes;
  std::uint64_t shared_bytes = 0;  ///< The part of `bytes` that another item uses too.
};

struct stored_items {
  std::vector<stored_item> items;  ///< Sorted by name.
  disk_usage bytes;                ///< Counts a shared file once.
};

stored_items list_stored(const hub_settings& settings = hub_settings::from_environment());

struct removal {
  /// The item; with a checkpoint its conversions, and with a repository's last model its vision towers.
  std::vector<std::string> names;
  disk_usage freed;
  std::uint64_t kept_bytes = 0;  ///< What stays because another item uses it.
};

/// Deletes the files that only the named item uses, and none outside the caches. `name` is an item's name, a
/// repository that has only one quant, or FOLDER[:QUANT] for the conversions of a local checkpoint. Throws,
/// having deleted nothing, if the name is unknown or ambiguous or another process is writing the files.
removal remove_stored(std::string_view name, const hub_settings& settings = hub_settings::from_environment());

}  // namespace strata::detail
