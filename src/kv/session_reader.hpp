#pragma once

#include "session_layout.hpp"
#include "strata/kv/session_file.hpp"
#include "strata/os/file.hpp"

namespace strata::detail {

/// An open session file whose header has been validated. The body's checksums are verified as it is read.
/// Throws `damaged_session` or `foreign_session` if the file is at fault, and a plain `error` otherwise.
class session_reader {
 public:
  explicit session_reader(const std::filesystem::path& path);
  /// For a file that was opened before it was written, so that its size must be passed in `bytes`.
  session_reader(std::shared_ptr<const file> source, std::uint64_t bytes);

  const session_header& header() const { return header_; }
  std::uint64_t file_bytes() const { return bytes_; }
  int version() const { return version_; }

  /// Makes later reads extend each KV page and checkpoint with zeros, to its size in `padded`.
  void pad_to(const snapshot_format& padded);

  /// The first `length` tokens, with their pages and the checkpoints from `first_place` to `length`.
  kv_snapshot read(int length, int first_place) const;
  /// The earliest checkpoint alone. The file must have one.
  checkpoint read_first_checkpoint() const;

 private:
  struct piece;

  explicit session_reader(const std::shared_ptr<const file>& source)
      : session_reader(source, source->size()) {}

  void read_header();
  void check_contents() const;
  [[noreturn]] void refuse(std::string_view fault) const;

  /// Each of these three allocates a blob, and appends to `pieces` the reads with which `fill` will fill it.
  blob plan_blob(std::size_t bytes, std::size_t padded_bytes, std::uint64_t offset,
                 std::size_t first_checksum, std::vector<piece>& pieces) const;
  blob plan_page(std::size_t index, std::vector<piece>& pieces) const;
  checkpoint plan_checkpoint(std::size_t index, std::vector<piece>& pieces) const;
  void fill(const std::vector<piece>& pieces) const;

  std::shared_ptr<const file> file_;
  std::uint64_t bytes_;
  int version_ = 0;
  session_header header_;
  std::uint64_t body_offset_ = 0;
  std::size_t pages_ = 0;
  std::size_t padded_page_bytes_ = 0, padded_state_bytes_ = 0;
};

/// Throws `foreign_session`, with the difference, unless the file at `path` has the `wanted` format.
void check_format(const std::filesystem::path& path, const snapshot_format& theirs,
                  const snapshot_format& wanted);

}  // namespace strata::detail
