#pragma once

#include "session_layout.hpp"
#include "strata/conversations/session_file.hpp"

namespace strata::detail {

/// A conversation with its checksums worked out, so that its file's size is known before it is written.
class session_writer {
 public:
  session_writer(const conversation& saved, const conversation_format& format);

  std::uint64_t file_bytes() const;
  /// Of the header, and so of everything.
  std::uint64_t digest() const { return preamble_.header_checksum; }

  /// As `write_session`.
  void write(const std::filesystem::path& path, std::uint64_t least_free_disk) const;

 private:
  void write_in_turn(const std::filesystem::path& staged) const;

  session_preamble preamble_;
  std::string header_;
  std::vector<blob> body_;
};

/// Removes what a writer left in `folder` when it was killed. Waits for one that is still at work.
void clear_unfinished_session(const std::filesystem::path& folder);

/// The bytes that the disk of `folder` lacks to have `wanted` free. 0 if it will not say.
std::uint64_t disk_shortfall(const std::filesystem::path& folder, std::uint64_t wanted);

}  // namespace strata::detail
