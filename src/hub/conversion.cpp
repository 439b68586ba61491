#include "conversion.hpp"

#include "cache_names.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/gguf/import.hpp"
#include "strata/hub/digest.hpp"
#include "strata/os/file.hpp"
#include "strata/os/file_stamp.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

std::string short_hash(std::string_view text) {
  constexpr std::size_t digits = 12;
  return digest(digest::algorithm::sha256).add(text).finish().substr(0, digits);
}

/// A fingerprint of everything that a conversion depends on. Files small enough to edit by hand are
/// identified by their contents, and larger ones by `identity_of`.
std::string fingerprint_of(const fs::path& folder) {
  std::vector<std::string> names = checkpoint_weight_files(folder);
  names.insert(names.end(), checkpoint_side_files.begin(), checkpoint_side_files.end());
  std::string state = std::to_string(importer_version);
  for (const std::string& name : names) {
    std::error_code absent;
    const std::uint64_t size = fs::file_size(folder / name, absent);
    if (absent) continue;
    state += fmt::format("\n{} {} ", name, size);
    state += size <= mib ? short_hash(read_whole_file(folder / name, mib)) : identity_of(file(folder / name));
  }
  return short_hash(state);
}

void remove_other_versions(const fs::path& version) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(version.parent_path(), ignored))
    if (entry.is_directory(ignored) && entry.path() != version) fs::remove_all(entry.path(), ignored);
}

}  // namespace

fs::path converted_checkpoint(const checkpoint_source& source, weight_format format, const fs::path& cache,
                              const progress_callback& progress) {
  const fs::path home = conversion_folder(source, cache);
  const fs::path version = home / fingerprint_of(source.folder);
  fs::path target = version / fmt::format("{}-{}.gguf", source.name, name_of(format));
  std::error_code ignored;
  if (fs::exists(target, ignored)) return target;

  check_checkpoint_config(source.folder);
  create_folder(home);
  const file_lock lock(home / "lock");
  if (fs::exists(target, ignored)) return target;
  remove_other_versions(version);
  create_folder(version);
  import_checkpoint(source.folder, source.name, format, target, progress);
  return target;
}

}  // namespace strata::detail
