#include "strata/hub/inventory.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>

#include "cache.hpp"
#include "cache_names.hpp"
#include "cache_scan.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;
using item_names = std::set<std::string>;

template <class Test>
item_names items_where(const cache_scan& scan, Test test) {
  item_names names;
  for (const auto& [name, item] : scan.items)
    if (test(name, item)) names.insert(name);
  return names;
}

item_names items_of_repository(const cache_scan& scan, const std::string& spec) {
  const std::string repository = spec.substr(0, spec.find(':', spec.find(':') + 1));
  const auto within = [&](auto test) {
    return items_where(scan, [&](const std::string& name, const scanned_item& item) {
      return item.repository == repository && test(name, item);
    });
  };
  item_names names;
  if (spec != repository) {
    if (scan.items.contains(spec)) return {spec};
    names = within([&](const auto& name, const auto&) { return lower_case(name) == lower_case(spec); });
  } else {
    names = within([&](const auto& name, const auto& item) { return name == spec || item.converted; });
    if (!names.empty()) return names;
    names = within([](const auto&, const auto& item) { return !item.quant.empty(); });
  }
  const item_names all = within([](const auto&, const auto&) { return true; });
  if (names.size() != 1 && !all.empty())
    fail<usage_error>("{} does not name one thing in the cache; give one of {}", quote(spec),
                      fmt::join(all, ", "));
  return names;
}

/// The conversions of the local checkpoint FOLDER or FOLDER:QUANT. The folder need not exist any more.
item_names conversions_of_folder(const cache_scan& scan, const std::string& spec, const fs::path& cache) {
  const auto conversions = [&](const fs::path& folder, const std::string& quant) {
    const fs::path full = (fs::current_path() / folder / "").lexically_normal().parent_path();
    const fs::path home = conversion_folder({full, full.filename().string(), full.string()}, cache);
    return items_where(scan, [&](const std::string&, const scanned_item& item) {
      return item.home == home && (quant.empty() || lower_case(item.quant) == lower_case(quant));
    });
  };
  item_names whole = conversions(spec, "");
  const std::size_t colon = spec.rfind(':');
  if (!whole.empty() || colon == std::string::npos || colon + 1 == spec.size()) return whole;
  return conversions(spec.substr(0, colon), spec.substr(colon + 1));
}

item_names items_named(const cache_scan& scan, const std::string& spec, const hub_settings& settings) {
  if (spec.empty()) fail<usage_error>("the name is empty; give one from the list of stored models");
  item_names names = spec.starts_with("hf:")     ? items_of_repository(scan, spec)
                     : scan.items.contains(spec) ? item_names{spec}
                                                 : conversions_of_folder(scan, spec, settings.conversions);
  if (names.empty())
    fail(
        "nothing in the caches is named {}, and files elsewhere are never removed; give a name from the list "
        "of stored models",
        quote(spec));
  return names;
}

/// Adds the vision towers that would be left with no model of their repository to serve.
item_names with_orphaned_projectors(const cache_scan& scan, item_names names) {
  std::set<std::string> emptied;
  for (const std::string& name : names)
    if (const scanned_item& item = scan.items.at(name); !item.quant.empty()) emptied.insert(item.repository);
  for (const auto& [name, item] : scan.items)
    if (!item.quant.empty() && !names.contains(name)) emptied.erase(item.repository);
  for (const auto& [name, item] : scan.items)
    if (item.is_projector && emptied.contains(item.repository)) names.insert(name);
  return names;
}

void delete_stored_file(const fs::path& path) {
  if (std::error_code problem; !fs::remove(path, problem) && problem)
    fail("cannot remove {}: {}; stop any program that uses it, and check the permissions", path.string(),
         problem.message());
}

/// Returns whether `folder` itself was empty, and so is gone.
bool prune_empty_folders(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_directory(fs::symlink_status(folder, ignored))) return false;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored))
    prune_empty_folders(entry.path());
  return fs::remove(folder, ignored);
}

/// Leaves a repository's folder as Hugging Face's tools expect it: no reference to a missing snapshot, and no
/// folder at all once it holds no file of the repository.
void tidy_repository(const fs::path& home) {
  std::error_code ignored;
  for (const fs::directory_entry& snapshot : fs::directory_iterator(home / "snapshots", ignored))
    prune_empty_folders(snapshot.path());
  for (const fs::path& reference : entries_under(home / "refs")) {
    std::string commit;
    std::ifstream(reference) >> commit;
    if (!fs::exists(home / "snapshots" / commit, ignored)) fs::remove(reference, ignored);
  }
  if (!entries_under(home / "snapshots").empty() || !entries_under(home / "blobs").empty()) return;
  fs::remove_all(home / ".no_exist", ignored);  // Hugging Face's record of the files that a revision lacks.
  fs::remove_all(home / headers_folder, ignored);
  prune_empty_folders(home);
}

void tidy_conversions(const fs::path& home) {
  std::error_code ignored;
  if (entries_under(home) == std::vector{home / "lock"}) fs::remove(home / "lock", ignored);
  prune_empty_folders(home);
}

}  // namespace

stored_items list_stored(const hub_settings& settings) {
  stored_items stored;
  std::map<std::string, stored_item> items;
  for (const auto& [path, found] : scan_caches(settings).files) {
    stored.bytes.*found.kind += found.bytes;
    for (const std::string& name : found.owners) {
      stored_item& item = items.try_emplace(name, stored_item{name}).first->second;
      item.bytes.*found.kind += found.bytes;
      if (found.owners.size() > 1) item.shared_bytes += found.bytes;
    }
  }
  for (auto& [name, item] : items) stored.items.push_back(std::move(item));
  return stored;
}

removal remove_stored(std::string_view name, const hub_settings& settings) {
  const cache_scan scan = scan_caches(settings);
  const item_names names = with_orphaned_projectors(scan, items_named(scan, std::string(name), settings));
  removal result{.names = {names.begin(), names.end()}};
  std::vector<fs::path> doomed;
  std::map<fs::path, file_lock> locks;
  for (const auto& [path, found] : scan.files) {
    if (std::ranges::none_of(found.owners, [&](const std::string& owner) { return names.contains(owner); }))
      continue;
    if (!std::ranges::includes(names, found.owners)) {
      result.kept_bytes += found.bytes;
      continue;
    }
    if (std::error_code ignored;
        fs::exists(found.lock, ignored) &&
        !locks.try_emplace(found.lock, found.lock, std::try_to_lock).first->second.held())
      fail("another program is writing {}; let it finish, or stop it", path.string());
    result.freed.*found.kind += found.bytes;
    doomed.push_back(path);
  }

  // Windows cannot delete a lock file while it is held, so those go last.
  for (const fs::path& path : doomed)
    if (!locks.contains(path)) delete_stored_file(path);
  locks.clear();
  for (const fs::path& path : doomed)
    if (path.extension() == ".lock") delete_stored_file(path);
  for (const std::string& each : names)
    if (const scanned_item& item = scan.items.at(each); !item.home.empty())
      (item.converted ? tidy_conversions : tidy_repository)(item.home);
  return result;
}

}  // namespace strata::detail
