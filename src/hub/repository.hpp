#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "cache.hpp"
#include "strata/core/error.hpp"
#include "strata/core/progress.hpp"
#include "strata/hub/http.hpp"
#include "strata/hub/settings.hpp"

namespace strata::detail {

class json_node;

/// Thrown when the hub does not answer, as opposed to answering with a refusal.
class hub_unreachable : public error {
 public:
  using error::error;
};

/// The latest revision of a repository on the hub.
class repository {
 public:
  /// Fetches the repository's file list. Files whose names could escape the cache folder are left out.
  repository(const hub_settings& settings, const std::string& name);

  std::vector<std::string> paths() const;
  bool contains(std::string_view path) const { return files_.contains(path); }
  std::filesystem::path snapshot() const { return cache_.snapshot(commit_); }

  /// Puts `paths` into the snapshot folder, downloading only the bytes that the cache lacks. Throws if the
  /// disk has no room for them.
  void download(std::span<const std::string> paths, const progress_callback& progress) const;
  /// Whether the snapshot folder has all of `paths` already.
  bool is_downloaded(std::span<const std::string> paths) const;
  /// Fetches only the headers of the GGUFs at `paths`, and returns a folder that has a `header_only_copy` of
  /// each.
  std::filesystem::path download_headers(std::span<const std::string> paths) const;
  /// Returns a folder in which the headers of `paths` can be read: the snapshot if it has the files, or else
  /// the result of `download_headers`.
  std::filesystem::path readable_headers(std::span<const std::string> paths) const {
    return is_downloaded(paths) ? snapshot() : download_headers(paths);
  }

 private:
  struct remote_file {
    std::uint64_t size = 0;
    std::string checksum;  ///< SHA-256 for a large file, and Git's SHA-1 for a small one. Names the blob.
  };

  /// Fetches one page of a listing. Sets `url` to the next page's, or clears it after the last page.
  json_node read_page(std::string& url) const;
  const remote_file& file_at(const std::string& path) const;
  std::string url_of(const std::string& path) const;
  /// Extends `start`, which holds the first bytes of a file, to `size` bytes.
  void fetch_start(const std::string& path, std::uint64_t size, std::string& start) const;
  /// Downloads one file into the cache, calling `tell` with the bytes received so far while it is incomplete.
  void fetch_blob(const std::string& path, const std::function<void(std::uint64_t)>& tell) const;
  /// Sleeps for as long as the hub asks, backing off further after each failure. Throws if the hub asks for
  /// too long a wait.
  void wait_to_retry(const http_outcome& outcome, int failures, std::string_view what) const;
  [[noreturn]] void report(const http_outcome& outcome, std::string_view what) const;

  hub_settings settings_;
  std::string name_;
  repository_cache cache_;
  std::string commit_;
  std::map<std::string, remote_file, std::less<>> files_;
};

}  // namespace strata::detail
