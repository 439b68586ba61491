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

/// The hub gave no answer, as opposed to a refusal.
class hub_unreachable : public error {
 public:
  using error::error;
};

/// The latest revision of a repository on the hub.
class repository {
 public:
  /// Asks the hub what the repository holds. Files whose names could lead out of the cache are left out.
  repository(const hub_settings& settings, const std::string& name);

  std::vector<std::string> paths() const;
  bool contains(std::string_view path) const { return files_.contains(path); }
  std::filesystem::path snapshot() const { return cache_.snapshot(commit_); }

  /// Makes `paths` appear in the snapshot, fetching only bytes that the cache lacks, if they will fit.
  void download(std::span<const std::string> paths, const progress_callback& progress) const;

 private:
  struct remote_file {
    std::uint64_t size = 0;
    std::string checksum;  ///< SHA-256 for a large file, and Git's SHA-1 for a small one. Names the blob.
  };

  /// Replaces `url` with that of the next page, or with nothing.
  json_node read_page(std::string& url) const;
  const remote_file& file_at(const std::string& path) const;
  /// Calls `tell` with the bytes so far, while some are still to come.
  void fetch_blob(const std::string& path, const std::function<void(std::uint64_t)>& tell) const;
  /// Waits as long as the hub asks, and longer with each failure. Throws if it asks for too long.
  void wait_to_retry(const http_outcome& outcome, int failures, std::string_view what) const;
  [[noreturn]] void report(const http_outcome& outcome, std::string_view what) const;

  hub_settings settings_;
  std::string name_;
  repository_cache cache_;
  std::string commit_;
  std::map<std::string, remote_file, std::less<>> files_;
};

}  // namespace strata::detail
