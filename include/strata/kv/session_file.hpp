#pragma once

// Session files: one snapshot as a versioned, checksummed file, whose layout is in docs/conversations.md. Any
// thread may call these functions.

#include <filesystem>

#include "strata/core/error.hpp"
#include "strata/kv/snapshot.hpp"

namespace strata::detail {

/// The disk has no room for a file.
class disk_full : public error {
 public:
  using error::error;
};

/// The path to be written is taken by a file that is not a session file.
class name_taken : public error {
 public:
  using error::error;
};

/// The file is corrupt or truncated, so no engine can use it.
class damaged_session : public error {
 public:
  using error::error;
};

/// The file was written for another model, KV layout or file version.
class foreign_session : public error {
 public:
  using error::error;
};

/// Replaces `path` atomically, and returns the file's size. The file is written in a subfolder named
/// `.staging` and then moved, and only the user who owns it may read it. Throws `name_taken` rather than
/// replace a file that is not a session file.
std::uint64_t write_session(const std::filesystem::path& path, const kv_snapshot& saved,
                            const snapshot_format& format,
                            std::uint64_t least_free_disk = std::uint64_t{4} << 30);

/// The file version, model, layout and owner that a session file's header records.
struct session_origin {
  int version = 0;
  std::string model, layout;  ///< As in `snapshot_format`.
  conversation_owner owner;
};

/// Throws `error`, naming the file, if its header is damaged or of a later version.
session_origin read_session_origin(const std::filesystem::path& path);

/// Throws `error`, naming the file, if it is damaged or was made with another model or layout.
std::shared_ptr<const kv_snapshot> read_session(const std::filesystem::path& path,
                                                const snapshot_format& format);

/// Like `read_session`, but extends each KV page and checkpoint with zeros, to its size in `padded`.
std::shared_ptr<const kv_snapshot> read_padded_session(const std::filesystem::path& path,
                                                       const snapshot_format& format,
                                                       const snapshot_format& padded);

}  // namespace strata::detail
