#pragma once

#include "session_layout.hpp"
#include "strata/kv/session_file.hpp"
#include "strata/os/unnamed_file.hpp"

namespace strata::detail {

/// Writes a snapshot as a session file. The constructor computes the checksums and the header, so the file's
/// size and digest are known before it is written.
class session_writer {
 public:
  session_writer(const kv_snapshot& saved, const snapshot_format& format);

  std::uint64_t file_bytes() const;
  /// The header's checksum. The header holds the body's checksums, so this identifies the whole file.
  std::uint64_t digest() const { return preamble_.header_checksum; }

  /// Writes a named file; see `write_session`.
  void write(const std::filesystem::path& path, std::uint64_t least_free_disk) const;
  /// Writes a file that is deleted when the returned handle closes; see `write_unnamed_file`.
  std::shared_ptr<const file> write_unnamed(const std::filesystem::path& folder,
                                            std::uint64_t least_free_disk) const;

 private:
  void append_to(staged_file& out) const;
  /// Calls `write` if the disk has room. Throws `disk_full` if it has none beforehand, or none after `write`
  /// has failed.
  void with_room(const std::filesystem::path& folder, std::uint64_t least_free_disk,
                 const std::function<void()>& write) const;

  session_preamble preamble_;
  std::string header_;
  std::vector<blob> body_;
};

/// Deletes the partial files that killed writers left in `folder`. It skips those of running writers, without
/// waiting.
void clear_unfinished_sessions(const std::filesystem::path& folder);

/// How many more bytes must be freed for the disk of `folder` to have `wanted` free. Zero if its free space
/// is unknown.
std::uint64_t disk_shortfall(const std::filesystem::path& folder, std::uint64_t wanted);

}  // namespace strata::detail
