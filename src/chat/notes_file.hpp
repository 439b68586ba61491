#pragma once

// The file of a reply cache. It is a heading, followed by "DIGEST KEY TEXT" for each note, the oldest first.
// A note's labels follow its key, in hexadecimal, each after a comma. Several servers may share the file, so
// whoever writes to it holds its `lock_path`.

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace strata::detail::chat {

struct saved_note {
  std::string key, text;
  std::vector<std::uint64_t> labels;
};

struct notes_contents {
  std::vector<saved_note> notes;
  bool is_damaged = false;  ///< Whether lines had to be skipped.
};

std::filesystem::path lock_path(std::filesystem::path file);

/// A missing file has no notes. Throws if the file is in another format, or larger than `most_bytes`.
notes_contents read_notes(const std::filesystem::path& file, std::uint64_t most_bytes);
/// Replaces the file by one that only its owner can read.
void write_notes(const std::filesystem::path& file, std::span<const saved_note> notes);
void append_notes(const std::filesystem::path& file, std::span<const saved_note> notes);

}  // namespace strata::detail::chat
