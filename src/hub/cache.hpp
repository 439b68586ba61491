#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace strata::detail {

inline constexpr std::string_view headers_folder = ".strata-headers";

/// One repository's folder in the Hugging Face cache: blobs/CHECKSUM holds a file's bytes,
/// snapshots/COMMIT/PATH links to a blob, and refs/main names the latest commit.
class repository_cache {
 public:
  /// `repository` is OWNER/NAME.
  repository_cache(const std::filesystem::path& cache, std::string repository);

  std::filesystem::path blobs() const { return folder_ / "blobs"; }
  std::filesystem::path snapshot(std::string_view commit) const { return folder_ / "snapshots" / commit; }
  /// Strata's own folder for header-only copies of a commit's GGUFs.
  std::filesystem::path headers(std::string_view commit) const { return folder_ / headers_folder / commit; }
  /// The lock file for writing a blob, which Hugging Face's client uses too. Creates its folder.
  std::filesystem::path lock_for(std::string_view blob) const;

  /// The snapshot folders on disk: the main branch's first, then the others from newest to oldest.
  std::vector<std::filesystem::path> snapshots() const;

  void link(std::string_view commit, std::string_view path, std::string_view blob) const;
  void set_main(std::string_view commit) const;

 private:
  std::string main_commit() const;

  std::filesystem::path folder_;
};

/// The files in `folder` and up to `depth` levels below it, by relative paths with forward slashes, sorted.
/// Broken links are left out.
std::vector<std::string> files_under(const std::filesystem::path& folder, int depth);

}  // namespace strata::detail
