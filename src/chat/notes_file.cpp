#include "notes_file.hpp"

#include <charconv>
#include <fstream>

#include "strata/chat/reply_cache.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"
#include "strata/os/file.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail::chat {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view heading = "strata notes 1\n";

std::string lines_of(std::span<const saved_note> notes) {
  std::string lines;
  for (const saved_note& note : notes) {
    std::string key = note.key;
    for (const std::uint64_t label : note.labels) key += fmt::format(",{:x}", label);
    lines += fmt::format("{} {} {}\n", digest_of({key, note.text}), key, note.text);
  }
  return lines;
}

}  // namespace

fs::path lock_path(fs::path file) { return file += ".lock"; }

notes_contents read_notes(const fs::path& file, std::uint64_t most_bytes) {
  if (!fs::exists(file)) return {};
  const std::string bytes = read_whole_file(file, most_bytes);
  if (!bytes.starts_with(heading)) fail("it is not in this version's format; delete it");
  notes_contents found{.is_damaged = !bytes.ends_with('\n')};
  for (std::string_view rest = std::string_view(bytes).substr(heading.size()); !rest.empty();) {
    std::string_view line = take_until(rest, '\n');
    const std::string_view digest = take_until(line, ' ');
    std::string_view key = take_until(line, ' ');
    if (digest != digest_of({key, line})) {
      found.is_damaged = true;
      continue;
    }
    saved_note note{std::string(take_until(key, ',')), std::string(line), {}};
    while (!key.empty()) {
      const std::string_view label = take_until(key, ',');
      std::from_chars(label.data(), label.data() + label.size(), note.labels.emplace_back(), 16);
    }
    found.notes.push_back(std::move(note));
  }
  return found;
}

void write_notes(const fs::path& file, std::span<const saved_note> notes) {
  const std::string lines = lines_of(notes);
  staged_file staged(file, staged_file::mode::fresh);
  fs::permissions(staged_file::temporary_name(file), fs::perms::owner_read | fs::perms::owner_write);
  staged.append(std::as_bytes(std::span(heading)));
  staged.append(std::as_bytes(std::span(lines)));
  staged.commit();
}

void append_notes(const fs::path& file, std::span<const saved_note> notes) {
  std::ofstream out(file, std::ios::binary | std::ios::app);
  if (!(out << lines_of(notes) << std::flush)) fail("cannot write to it; check that its disk has room");
}

}  // namespace strata::detail::chat
