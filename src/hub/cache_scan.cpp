#include "cache_scan.hpp"

#include <algorithm>

#include "cache.hpp"
#include "cache_names.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"
#include "strata/hub/selection.hpp"
#include "strata/storage/pack.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

/// What lies directly in `folder`, sorted. Nothing if that is not a folder.
std::vector<fs::path> children_of(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code problem;
  for (fs::directory_iterator next(folder, problem), end; !problem && next != end; next.increment(problem))
    paths.push_back(next->path());
  if (problem && problem != std::errc::no_such_file_or_directory && problem != std::errc::not_a_directory)
    fail("cannot read {}: {}; check the permissions", folder.string(), problem.message());
  std::ranges::sort(paths);
  return paths;
}

/// Strips the endings of the files that accompany a pack, a profile or an unfinished file.
fs::path main_file_of(fs::path path) {
  const fs::path ending = path.extension();
  return ending == ".incomplete" || ending == ".lock" || ending == ".verified" ? path.replace_extension()
                                                                               : path;
}

bool belongs_to_pack(const fs::path& path) { return main_file_of(path).filename() == pack_name; }

class cache_scanner {
 public:
  explicit cache_scanner(const hub_settings& settings) : settings_(settings) {}

  cache_scan run() && {
    std::map<std::string, fs::path> repositories;
    for (const fs::path& folder : children_of(settings_.downloads)) {
      constexpr std::string_view prefix = "models--";
      std::string name = folder.filename().string();
      const std::size_t slash = name.find("--", prefix.size());
      if (!name.starts_with(prefix)) continue;
      if (slash != std::string::npos) name.replace(slash, 2, "/");
      repositories["hf:" + name.substr(prefix.size())] = folder;
    }
    for (const auto& [name, folder] : repositories) add_blobs(folder);
    for (const auto& [name, folder] : repositories) add_snapshots(name, folder);

    std::map<fs::path, std::string> converted_from;
    for (const auto& [name, folder] : repositories) {
      for (const fs::path& blob : blobs_[folder])
        if (scan_.files[blob].owners.empty()) own(name + ":unfinished", {folder, name}, blob);
      converted_from[conversion_folder({{}, name.substr(name.find('/') + 1), name}, settings_.conversions)] =
          name;
    }
    for (const fs::path& folder : children_of(settings_.conversions))
      add_conversions(converted_from[folder], folder);
    add_profiles();
    return std::move(scan_);
  }

 private:
  void add_file(const fs::path& path, std::uint64_t disk_usage::* kind, fs::path lock = {}) {
    std::error_code problem;
    const std::uint64_t size = fs::is_symlink(path, problem) ? 0 : fs::file_size(path, problem);
    scan_.files.try_emplace(path, scanned_file{kind, problem ? 0 : size, std::move(lock)});
  }

  /// Gives an item a file that has been added, and any blob that it links to.
  void own(const std::string& name, const scanned_item& item, fs::path path) {
    scan_.items.try_emplace(name, item);
    scan_.files.at(path).owners.insert(name);
    constexpr int most_links = 40;
    std::error_code problem;
    for (int links = 0; links < most_links && fs::is_symlink(path, problem); ++links) {
      const fs::path target = path.parent_path() / fs::read_symlink(path, problem);
      path = fs::weakly_canonical(target.parent_path(), problem) / target.filename();
      if (all_blobs_.contains(path)) scan_.files.at(path).owners.insert(name);
    }
  }

  void add_blobs(const fs::path& repository) {
    std::error_code problem;
    for (const fs::path& blob : children_of(fs::weakly_canonical(repository / "blobs", problem))) {
      // A blob is named by its checksum. Anything else in this folder was put there by hand.
      const std::string name = blob.filename().string(), checksum = name.substr(0, name.find('.'));
      if (checksum.size() < 40 || checksum.find_first_not_of("0123456789abcdef") != std::string::npos)
        continue;
      add_file(blob, &disk_usage::downloaded,
               settings_.downloads / ".locks" / repository.filename() / (checksum + ".lock"));
      blobs_[repository].push_back(blob);
      all_blobs_.insert(blob);
    }
  }

  void add_snapshots(const std::string& repository, const fs::path& home) {
    std::map<std::string, std::vector<fs::path>> revisions;  // By their path within a snapshot.
    std::vector<fs::path> packs;
    for (const fs::path& path : entries_under(home / "snapshots")) {
      const std::string below = path.lexically_relative(home / "snapshots").generic_string();
      (belongs_to_pack(path) ? packs : revisions[below.substr(below.find('/') + 1)]).push_back(path);
    }
    // The header that was fetched before a download goes with that file.
    for (const fs::path& path : entries_under(home / headers_folder)) {
      const std::string below = path.lexically_relative(home / headers_folder).generic_string();
      if (const auto file = revisions.find(below.substr(below.find('/') + 1)); file != revisions.end())
        file->second.push_back(path);
    }
    std::vector<std::string> paths;
    paths.reserve(revisions.size());
    for (const auto& [path, copies] : revisions) paths.push_back(path);

    const std::vector<gguf_offer> offers = offers_among(paths);
    std::map<std::string, int> quant_counts;
    for (const gguf_offer& offer : offers) ++quant_counts[lower_case(offer.quant)];
    std::map<std::string, const gguf_offer*> offer_of;
    for (const gguf_offer& offer : offers)
      for (const std::string& shard : offer.paths) offer_of[shard] = &offer;

    for (const auto& [path, copies] : revisions) {
      const gguf_offer* offer = offer_of[path];
      std::string name = repository;
      if (offer != nullptr) {
        name += ':' + (quant_counts[lower_case(offer->quant)] == 1 ? offer->quant : offer->paths.front());
      } else if (lower_case(path).ends_with(".gguf")) {
        name += ':' + path;  // A draft layer or a projector serves every quant.
      }
      for (const fs::path& copy : copies) {
        add_file(copy, &disk_usage::downloaded);
        own(name,
            {home, repository, offer != nullptr ? offer->quant : "", false,
             role_of(copy.filename().string()) == gguf_role::projector},
            copy);
        if (offer != nullptr) note_model(name, copy);
      }
    }
    for (const fs::path& pack : packs) add_pack(pack, {home, repository});
  }

  /// `repository` is empty unless the checkpoint is in the cache of downloads.
  void add_conversions(const std::string& repository, const fs::path& home) {
    if (std::error_code problem; fs::is_symlink(home, problem)) return;
    std::vector<fs::path> packs;
    for (const fs::path& path : entries_under(home)) {
      const fs::path model = main_file_of(path);
      if (belongs_to_pack(path)) packs.push_back(path);
      if (model.extension() != ".gguf") continue;
      const std::string stem = model.stem().string(), quant = stem.substr(stem.rfind('-') + 1);
      const std::string name = repository.empty() ? model.string() : fmt::format("{}:{}", repository, quant);
      add_file(path, &disk_usage::converted, home / "lock");
      own(name, {home, repository, quant, true}, path);
      note_model(name, path);
    }
    for (const fs::path& pack : packs) add_pack(pack, {home, repository, "", true});
  }

  void note_model(const std::string& name, const fs::path& shard) {
    models_in_[shard.parent_path()].insert(name);
    std::error_code problem;
    const std::uint64_t size = fs::file_size(shard, problem);
    if (!problem) profile_owners_[profile_name(shard, size)].insert(name);
  }

  /// A pack's name does not say which model it was made from, so among several it is an item of its own.
  void add_pack(const fs::path& path, const scanned_item& item) {
    const std::set<std::string>& models = models_in_[path.parent_path()];
    add_file(path, &disk_usage::packs, main_file_of(path) += ".lock");
    own(models.size() == 1 ? *models.begin() : main_file_of(path).string(), item, path);
  }

  void add_profiles() {
    for (const fs::path& path : children_of(profile_folder())) {
      const fs::path profile = main_file_of(path);
      if (profile.extension() != ".profile") continue;
      add_file(path, &disk_usage::profiles);
      const std::set<std::string>& models = profile_owners_[profile.filename()];
      for (const std::string& name : models) own(name, {}, path);
      if (models.empty()) own(profile.string(), {}, path);
    }
  }

  const hub_settings& settings_;
  cache_scan scan_;
  std::map<fs::path, std::vector<fs::path>> blobs_;  ///< By their repository's folder.
  std::set<fs::path> all_blobs_;
  std::map<fs::path, std::set<std::string>> models_in_, profile_owners_;
};

}  // namespace

std::vector<fs::path> entries_under(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const fs::path& path : children_of(folder)) {
    if (std::error_code problem; fs::is_directory(fs::symlink_status(path, problem))) {
      const std::vector<fs::path> inner = entries_under(path);
      paths.insert(paths.end(), inner.begin(), inner.end());
    } else {
      paths.push_back(path);
    }
  }
  return paths;
}

cache_scan scan_caches(const hub_settings& settings) { return cache_scanner(settings).run(); }

}  // namespace strata::detail
