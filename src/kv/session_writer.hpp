#pragma once

#include "session_layout.hpp"
#include "strata/kv/session_file.hpp"
#include "strata/os/unnamed_file.hpp"

namespace strata::detail {

/// A conversation with its checksums worked out, so that its file's size is known before it is written.
class session_writer {
 public:
  session_writer(const kv_snapshot& saved, const snapshot_format& format);

  std::uint64_t file_bytes() const;
  /// Of the header, and so of everything.
  std::uint64_t digest() const { return preamble_.header_checksum; }

  /// As `write_session`.
  void write(const std::filesystem::path& path, std::uint64_t least_free_disk) const;
  /// As `write_unnamed_file`.
  std::shared_ptr<const file> write_unnamed(const std::filesystem::path& folder,
                                            std::uint64_t least_free_disk) const;

 private:
  void append_to(staged_file& out) const;
  /// Calls `write` if the disk has room. Throws `disk_full` if it has none, before or after a failure.
  void with_room(const std::filesystem::path& folder, std::uint64_t least_free_disk,
                 const std::function<void()>& write) const;

  session_preamble preamble_;
  std::string header_;
  std::vector<blob> body_;
};

/// Removes what writers left in `folder` when they were killed. It waits for none that is still at work.
void clear_unfinished_sessions(const std::filesystem::path& folder);

/// The bytes that the disk of `folder` lacks to have `wanted` free. 0 if it will not say.
std::uint64_t disk_shortfall(const std::filesystem::path& folder, std::uint64_t wanted);

}  // namespace strata::detail
