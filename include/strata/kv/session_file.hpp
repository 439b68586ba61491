#pragma once

// One conversation as a versioned, checksummed file, laid out in docs/conversations.md. Any thread may call
// these.

#include <filesystem>

#include "strata/core/error.hpp"
#include "strata/kv/snapshot.hpp"

namespace strata::detail {

/// The disk has no room for a file.
class disk_full : public error {
 public:
  using error::error;
};

/// A file of another kind has the name that a session was to get.
class name_taken : public error {
 public:
  using error::error;
};

/// A file that nobody can use.
class damaged_session : public error {
 public:
  using error::error;
};

/// A file of another model, layout or version.
class foreign_session : public error {
 public:
  using error::error;
};

/// Replaces `path` all at once or not at all, and gives the file's size. Only its owner may read it. It is
/// made in a subfolder named `.staging`. Throws `name_taken` rather than replace a file that is not a
/// session.
std::uint64_t write_session(const std::filesystem::path& path, const kv_snapshot& saved,
                            const snapshot_format& format,
                            std::uint64_t least_free_disk = std::uint64_t{4} << 30);

/// What a session file's header says of where it came from.
struct session_origin {
  int version = 0;
  std::string model;  ///< As in `snapshot_format`.
  conversation_owner owner;
};

/// Throws `error`, naming the file, if its header is damaged or of a later version.
session_origin read_session_origin(const std::filesystem::path& path);

/// Throws `error`, naming the file, if it is damaged or was made with another model or layout.
std::shared_ptr<const kv_snapshot> read_session(const std::filesystem::path& path,
                                                const snapshot_format& format);

}  // namespace strata::detail
