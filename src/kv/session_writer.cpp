#include "session_writer.hpp"

#include <optional>
#include <thread>

#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* staging_subfolder = ".staging";

/// One of the numbered temporary files in which a folder's session files are written. Each has its own lock,
/// so no writer waits for another, and a fixed name, so that a killed writer's partial file can be found and
/// deleted.
class staging_place {
 public:
  staging_place(const fs::path& folder, int number)
      : lock_(name_in(folder, "lock", number), std::try_to_lock),
        staged_(name_in(folder, "session", number)) {
    clear();
  }
  staging_place(const staging_place&) = delete;
  staging_place& operator=(const staging_place&) = delete;
  ~staging_place() { clear(); }

  static fs::path name_in(const fs::path& folder, const char* stem, int number) {
    return folder / staging_subfolder / (number == 0 ? stem : fmt::format("{}-{}", stem, number));
  }

  /// False if another writer holds the lock.
  bool ours() const { return lock_.held(); }
  const fs::path& staged() const { return staged_; }

 private:
  void clear() const noexcept {
    if (!ours()) return;
    std::error_code ignored;
    fs::remove(staged_, ignored);
    fs::remove(unfinished_, ignored);
  }

  file_lock lock_;
  fs::path staged_;
  fs::path unfinished_ = staged_file::temporary_name(staged_);
};

/// Renames the file, with retries: Windows cannot replace a file while it is open, and another writer or a
/// virus scanner may have it open for a moment.
void move_into_place(const fs::path& staged, const fs::path& path) {
  std::error_code problem;
  for (int attempt = 0; attempt < 50; ++attempt) {
    fs::rename(staged, path, problem);
    if (!problem) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  fail("cannot write {}: {}; choose another name", path.string(), problem.message());
}

}  // namespace

session_writer::session_writer(const kv_snapshot& saved, const snapshot_format& format) {
  session_header header{.format = format, .tokens = saved.tokens, .usage = saved.usage, .owner = saved.owner};
  const auto add = [&](const blob& part, std::size_t bytes) {
    if (bytes == 0) return;
    if (!part || part->size() != bytes)
      fail("a conversation does not fit its engine's format; report this bug");
    body_.push_back(part);
    for (std::size_t piece = 0; piece < pieces_in(bytes); ++piece)
      header.checksums.push_back(checksum_of(piece_of(part->bytes(), piece)));
  };
  for (std::size_t page = 0; page < pages_for(saved.tokens.size(), format); ++page)
    add(page < saved.pages.size() ? saved.pages[page] : nullptr, format.page_bytes);
  for (const auto& [place, point] : saved.checkpoints) {
    header.checkpoints.push_back({place, point.applied});
    add(point.state, format.state_bytes);
  }
  header_ = encode(header);
  preamble_.header_bytes = static_cast<std::uint32_t>(header_.size());
  preamble_.header_checksum = checksum_of(std::as_bytes(std::span(header_)));
}

std::uint64_t session_writer::file_bytes() const {
  std::uint64_t bytes = sizeof preamble_ + header_.size();
  for (const blob& part : body_) bytes += part->size();
  return bytes;
}

void session_writer::append_to(staged_file& out) const {
  out.append(std::as_bytes(std::span(&preamble_, 1)));
  out.append(std::as_bytes(std::span(header_)));
  for (const blob& part : body_) out.append(part->bytes());
}

void session_writer::with_room(const fs::path& folder, std::uint64_t least_free_disk,
                               const std::function<void()>& write) const {
  const auto require_room = [&] {
    if (const std::uint64_t lacking = disk_shortfall(folder, file_bytes() + least_free_disk); lacking > 0)
      fail<disk_full>(
          "no room in {} for a session that takes {} and must leave {} free; free {} on that disk",
          folder.string(), format_bytes(file_bytes()), format_bytes(least_free_disk), format_bytes(lacking));
  };
  create_folder(folder);
  require_room();
  try {
    write();
  } catch (const error&) {
    require_room();  // Another program may have filled the disk meanwhile.
    throw;
  }
}

void session_writer::write(const fs::path& path, std::uint64_t least_free_disk) const {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  with_room(folder, least_free_disk, [&] {
    create_folder(folder / staging_subfolder);
    std::optional<staging_place> place;
    for (int number = 0; !place || !place->ours(); ++number) place.emplace(folder, number);
    staged_file out(place->staged(), staged_file::mode::secret);
    append_to(out);
    out.commit();
    move_into_place(place->staged(), path);
  });
}

std::shared_ptr<const file> session_writer::write_unnamed(const fs::path& folder,
                                                          std::uint64_t least_free_disk) const {
  std::shared_ptr<const file> written;
  with_room(folder, least_free_disk,
            [&] { written = write_unnamed_file(folder, [&](staged_file& out) { append_to(out); }); });
  return written;
}

void clear_unfinished_sessions(const fs::path& folder) {
  std::error_code ignored;
  for (int number = 0; fs::exists(staging_place::name_in(folder, "lock", number), ignored); ++number)
    const staging_place clears(folder, number);
}

std::uint64_t disk_shortfall(const fs::path& folder, std::uint64_t wanted) {
  std::error_code problem;
  const std::uint64_t free = fs::space(folder, problem).available;
  return problem || free >= wanted ? 0 : wanted - free;
}

std::uint64_t write_session(const fs::path& path, const kv_snapshot& saved, const snapshot_format& format,
                            std::uint64_t least_free_disk) {
  constexpr session_preamble ours;
  try {
    replaceable(path, {ours.magic.data(), ours.magic.size()}, "a session file");
  } catch (const error& problem) {
    throw name_taken(problem.what());
  }
  const session_writer writer(saved, format);
  writer.write(path, least_free_disk);
  return writer.file_bytes();
}

}  // namespace strata::detail
