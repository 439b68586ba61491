#include "session_writer.hpp"

#include "strata/core/fail.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

/// Disks without owners, such as FAT, refuse; there is then nobody to hide from.
void keep_private(const fs::path& path, fs::perms allowed) {
  std::error_code ignored;
  fs::permissions(path, allowed, ignored);
}

/// The right to write in a folder. A file is made in a private subfolder, so nobody else can open it before
/// its own mode is set; and always under one name, so a killed writer leaves one file at most.
class staging_turn {
 public:
  static constexpr const char* subfolder = ".staging";

  explicit staging_turn(const fs::path& folder)
      : place_(prepare(folder / subfolder)), lock_(place_ / "lock") {
    clear();
  }
  ~staging_turn() { clear(); }

  const fs::path& staged() const { return staged_; }

 private:
  static fs::path prepare(fs::path place) {
    create_folder(place);
    keep_private(place, fs::perms::owner_all);
    return place;
  }

  void clear() const noexcept {
    std::error_code ignored;
    fs::remove(staged_, ignored);
    fs::remove(unfinished_, ignored);
  }

  fs::path place_;
  file_lock lock_;
  fs::path staged_ = place_ / "session";
  fs::path unfinished_ = staged_file::temporary_name(staged_);
};

}  // namespace

session_writer::session_writer(const conversation& saved, const conversation_format& format) {
  session_header header{.format = format, .tokens = saved.tokens, .heat = saved.heat};
  const auto add = [&](const blob& part, std::size_t bytes) {
    if (bytes == 0) return;
    if (!part || part->size() != bytes)
      fail("a conversation does not fit its engine's format; report this bug");
    body_.push_back(part);
    for (std::size_t piece = 0; piece < pieces_in(bytes); ++piece)
      header.checksums.push_back(checksum_of(piece_of(*part, piece)));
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

void session_writer::write_in_turn(const fs::path& staged) const {
  staged_file out(staged, staged_file::mode::fresh);
  keep_private(staged_file::temporary_name(staged), fs::perms::owner_read | fs::perms::owner_write);
  out.append(std::as_bytes(std::span(&preamble_, 1)));
  out.append(std::as_bytes(std::span(header_)));
  for (const blob& part : body_) out.append(part->bytes());
  out.commit();
}

void session_writer::write(const fs::path& path, std::uint64_t least_free_disk) const {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const auto require_room = [&] {
    if (const std::uint64_t lacking = disk_shortfall(folder, file_bytes() + least_free_disk); lacking > 0)
      fail<disk_full>("no room for {}, which takes {} and must leave {} free; free {} on that disk",
                      path.string(), format_bytes(file_bytes()), format_bytes(least_free_disk),
                      format_bytes(lacking));
  };
  try {
    const staging_turn turn(folder);
    require_room();
    write_in_turn(turn.staged());
    std::error_code problem;
    fs::rename(turn.staged(), path, problem);
    if (problem) fail("cannot write {}: {}; choose another name", path.string(), problem.message());
  } catch (const error&) {
    require_room();  // Another program may have filled the disk meanwhile.
    throw;
  }
}

void clear_unfinished_session(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::exists(folder / staging_turn::subfolder, ignored)) return;
  const staging_turn clears(folder);
}

std::uint64_t disk_shortfall(const fs::path& folder, std::uint64_t wanted) {
  std::error_code problem;
  const std::uint64_t free = fs::space(folder, problem).available;
  return problem || free >= wanted ? 0 : wanted - free;
}

std::uint64_t write_session(const fs::path& path, const conversation& saved,
                            const conversation_format& format, std::uint64_t least_free_disk) {
  const session_writer writer(saved, format);
  writer.write(path, least_free_disk);
  return writer.file_bytes();
}

}  // namespace strata::detail
