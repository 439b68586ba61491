#pragma once

// One conversation as a versioned, checksummed file. Any thread may call these.

#include <filesystem>

#include "strata/conversations/conversation.hpp"
#include "strata/core/error.hpp"

namespace strata::detail {

/// The disk has no room for a file.
class disk_full : public error {
 public:
  using error::error;
};

/// Replaces `path` all at once or not at all, and gives the file's size.
std::uint64_t write_session(const std::filesystem::path& path, const conversation& saved,
                            const conversation_format& format);

/// Throws `error`, naming the file, if it is damaged or was made with another model or layout.
std::shared_ptr<const conversation> read_session(const std::filesystem::path& path,
                                                 const conversation_format& format);

}  // namespace strata::detail
