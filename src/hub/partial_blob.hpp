#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "strata/hub/digest.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail {

/// A file being downloaded into the cache, checksummed as it grows. It resumes from what an earlier run left.
class partial_blob {
 public:
  /// The file name of `target` is the expected checksum.
  partial_blob(const std::filesystem::path& target, std::uint64_t full_size);

  static std::uint64_t bytes_missing(const std::filesystem::path& target, std::uint64_t full_size);

  std::uint64_t size() const { return out_.size(); }
  void append(std::string_view bytes);
  void restart();
  /// If the checksum matches, renames the file to `target` and returns true. Otherwise it discards the bytes.
  bool commit_if_intact();

 private:
  digest fresh_digest() const;

  std::string checksum_;
  std::uint64_t full_size_;
  staged_file out_;
  digest digest_;
};

}  // namespace strata::detail
