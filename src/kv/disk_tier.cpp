#include "disk_tier.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "session_writer.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/os/unnamed_file.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

/// Limits the index's RAM, since it holds every file's tokens.
constexpr int most_files = 4096;
/// An unnamed file must stay open, and a process may be limited to 1,024 open files and sockets.
constexpr int most_unnamed_files = 256;
/// The folder is rescanned after this pause for each file in it. A scan takes a few microseconds a file, so
/// the share of time spent on scans does not grow with the folder.
constexpr std::chrono::milliseconds scan_pause_per_file{1};

/// A file is named by the hash of its contents, so the header of a known name never has to be read again.
std::string name_for(std::uint64_t digest) { return fmt::format("strata-{:016x}.session", digest); }

/// Whether `held` can resume at every position at which `wanted` can.
bool covers(const prefix_view& held, const prefix_view& wanted) {
  return held.shared_with(wanted.tokens) >= wanted.end() && std::ranges::includes(held.places, wanted.places);
}

bool is_there(const session_entry& held) {
  std::error_code ignored;
  return held.unnamed || fs::exists(held.path, ignored);
}

session_reader open_entry(const session_entry& held) {
  return held.unnamed ? session_reader(held.unnamed, held.bytes) : session_reader(held.path);
}

/// Like `open_entry`, but throws if the file's header no longer matches the index.
session_reader reopen_entry(const session_entry& held) {
  session_reader reader = open_entry(held);
  const session_header& now = reader.header();
  if (now.format != held.format || now.tokens != held.tokens || !now.owner.shares_with(held.owner) ||
      !std::ranges::equal(now.checkpoints, held.view.places, {}, &session_checkpoint::place))
    fail("{} was changed while in use; leave that folder to the server", held.path.string());
  return reader;
}

}  // namespace

disk_tier::disk_tier(const prefix_cache_options& options) : options_(options) {
  if (!options_.warn) options_.warn = [](const std::string&) {};
  create_folder(options.folder);
  remove_unnamed_leftovers(options.folder);
  // Fail now, and not at every save, if nothing can be written there.
  if (!options.keeps_files) write_unnamed_file(options.folder, [](staged_file& /*empty*/) {});
  scan();
}

void disk_tier::scan() {
  if (!options_.keeps_files) return;
  const std::scoped_lock lock(mutex_);
  std::unordered_set<session_index::file_name> found;
  std::error_code problem;
  for (fs::directory_iterator next(options_.folder, problem), end; !problem && next != end;
       next.increment(problem)) {
    const fs::path name = next->path().filename();
    if (!index_.contains(name.native()) && has_generated_name(name, ".session")) add_to_index(next->path());
    found.insert(name.native());
  }
  const auto is_gone = [&](const session_entry& held) {
    return !held.unnamed && !found.contains(held.path.filename().native());
  };
  for (const shared_entry& held : index_.select(is_gone)) index_.erase(held->path);
  next_scan_ = clock::now() + scan_pause_per_file * std::ssize(found);
}

void disk_tier::add_to_index(const fs::path& path, std::shared_ptr<const file> unnamed,
                             std::uint64_t unnamed_bytes) {
  const std::scoped_lock lock(mutex_);
  auto found = std::make_shared<session_entry>(session_entry{path, std::move(unnamed), unnamed_bytes});
  try {
    const session_reader reader = open_entry(*found);
    if (reader.version() == 1)
      fail<foreign_session>(
          "{} is of version 1, which does not record its model exactly; delete it, or restore it through "
          "/slots",
          path.string());
    const session_header& header = reader.header();
    found->bytes = reader.file_bytes();
    found->format = header.format;
    found->owner = header.owner;
    found->owner.lasting = !found->unnamed;
    found->tokens = header.tokens;
    found->view = {.tokens = found->tokens, .any_length = header.format.any_length};
    for (const session_checkpoint& point : header.checkpoints) found->view.places.push_back(point.place);
    std::error_code gone;
    index_.insert(found, found->unnamed ? fs::file_time_type::clock::now() : fs::last_write_time(path, gone));
  } catch (const error& problem) {
    skip_file(path, problem);
  }
}

void disk_tier::skip_file(const fs::path& path, const std::exception& problem) {
  const std::scoped_lock lock(mutex_);
  index_.erase(path);
  std::error_code gone;
  const std::uint64_t bytes = fs::file_size(path, gone);
  if (gone) return;  // Another process removed it, or it had no name.
  if (dynamic_cast<const damaged_session*>(&problem) != nullptr && fs::remove(path, gone))
    return options_.warn(fmt::format("Removed a saved conversation: {}", problem.what()));
  // Index the file with no format, so that it is never matched but still counts towards the budget.
  index_.insert(std::make_shared<session_entry>(session_entry{.path = path, .bytes = bytes}),
                fs::last_write_time(path, gone));
  if (dynamic_cast<const foreign_session*>(&problem) == nullptr) {
    options_.warn(fmt::format("Passing over a saved conversation: {}", problem.what()));
  } else {
    warn_of_foreign(problem);
  }
}

void disk_tier::warn_of_foreign(const std::exception& problem) {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(warned_of_foreign_, true))
    options_.warn(fmt::format("Passing over a saved conversation, and any like it: {}", problem.what()));
}

shared_entry disk_tier::find(std::span<const token_id> prompt, const snapshot_format& format,
                             const conversation_owner& owner, best_match& best) {
  const std::scoped_lock lock(mutex_);
  if (clock::now() >= next_scan_) scan();
  return index_.find(prompt, format, owner, best);
}

std::shared_ptr<const kv_snapshot> disk_tier::read(const session_entry& source, int length) {
  try {
    auto restored = std::make_shared<kv_snapshot>(reopen_entry(source).read(length, length));
    restored->owner = source.owner;
    mark_as_used(source.path);
    return restored;
  } catch (const std::exception& problem) {
    skip_file(source.path, problem);
    return nullptr;
  }
}

/// Another process may have deleted the file already, so this and `discard` ignore errors.
void disk_tier::mark_as_used(const fs::path& path) {
  const fs::file_time_type now = fs::file_time_type::clock::now();
  std::error_code ignored;
  fs::last_write_time(path, now, ignored);
  with_index([&](session_index& files) { files.touch(path, now); });
}

void disk_tier::discard(const session_entry& held) {
  std::error_code ignored;
  if (!held.unnamed) fs::remove(held.path, ignored);
  with_index([&](session_index& files) { files.erase(held.path); });
}

shared_entry disk_tier::longest_unused(bool only_unnamed) {
  const std::scoped_lock lock(mutex_);
  // If another process has used the file since it was indexed, update its time and look again.
  for (;;) {
    shared_entry oldest = index_.longest_unused(only_unnamed);
    std::error_code gone;
    if (!oldest || !index_.touch(oldest->path, fs::last_write_time(oldest->path, gone))) return oldest;
  }
}

bool disk_tier::take_over_first_checkpoint(const session_entry& older, kv_snapshot& newer) {
  if (older.view.places.empty()) return true;
  const int place = older.view.places.front();
  if (place > older.view.shared_with(newer.tokens)) return true;
  if (!newer.checkpoints.empty() && newer.checkpoints.begin()->first <= place) return true;
  try {
    newer.checkpoints[place] = reopen_entry(older).read_first_checkpoint();
    return true;
  } catch (const error& problem) {
    skip_file(older.path, problem);
    return false;
  }
}

void disk_tier::make_room(std::uint64_t bytes, std::vector<shared_entry> superseded) {
  const auto total = [this] { return with_index([](session_index& files) { return files.total(); }); };
  const std::uint64_t held = total().bytes;
  std::uint64_t excess = left_of(held + bytes, options_.disk_bytes);
  if (bytes > 0) excess = std::max(excess, disk_shortfall(options_.folder, bytes + options_.least_free_disk));
  if (excess > held) return;
  for (;;) {
    const bool too_many_open = total().unnamed_files > most_unnamed_files;
    if (excess == 0 && total().files <= most_files && !too_many_open) return;
    const shared_entry next = superseded.empty() ? longest_unused(too_many_open) : superseded.back();
    if (!next) return;
    if (!superseded.empty()) superseded.pop_back();
    discard(*next);
    excess = left_of(excess, next->bytes);
  }
}

void disk_tier::write(kv_snapshot evicted, const snapshot_format& format) {
  evicted.owner.lasting = evicted.owner.lasting && options_.keeps_files;
  if (!evicted.owner.lasting && skips_temporary_) return;
  thin_out(evicted.checkpoints, essential_checkpoints);
  const prefix_view view = prefix_view_of(evicted, format.any_length);
  std::vector<shared_entry> superseded =
      with_index([&](session_index& files) { return files.related_files(view, format, evicted.owner); });
  for (const shared_entry& held : superseded)
    if (held->owner.can_replace(evicted.owner) && covers(held->view, view) && is_there(*held))
      return mark_as_used(held->path);
  std::erase_if(superseded, [&](const shared_entry& older) {
    return !evicted.owner.can_replace(older->owner) ||
           added_value_of(older->view, view) == added_value::more ||
           !take_over_first_checkpoint(*older, evicted);
  });
  thin_out(evicted.checkpoints, essential_checkpoints);

  const session_writer writer(evicted, format);
  if (writer.file_bytes() > options_.disk_bytes)
    fail("it takes {}, and {} may hold {}; raise that limit", format_bytes(writer.file_bytes()),
         options_.folder.string(), format_bytes(options_.disk_bytes));
  // Superseded files are deleted now only if space is short, and otherwise once the new file is written.
  make_room(writer.file_bytes(), superseded);
  const fs::path path = options_.folder / name_for(writer.digest());
  if (evicted.owner.lasting) {
    writer.write(path, options_.least_free_disk);
    add_to_index(path);
    mark_as_used(path);  // The file system's own timestamps are too coarse for LRU order.
  } else {
    const std::shared_ptr<const file> unnamed =
        writer.write_unnamed(options_.folder, options_.least_free_disk);
    add_to_index(unnamed->path(), unnamed, writer.file_bytes());
  }
  for (const shared_entry& older : superseded)
    if (older->path != path) discard(*older);
  make_room(0);
}

void disk_tier::save(const kv_snapshot& evicted, const snapshot_format& format) {
  const std::scoped_lock turn(write_mutex_);
  try {
    write(evicted, format);
  } catch (const std::exception& problem) {
    options_.warn(
        fmt::format("A conversation of {} tokens was not saved: {}", evicted.tokens.size(), problem.what()));
  }
}

bool disk_tier::erase_labelled(std::uint64_t label) {
  scan();
  const std::vector<shared_entry> labelled = with_index([&](session_index& files) {
    return files.select([&](const session_entry& held) { return held.owner.has(label); });
  });
  for (const shared_entry& held : labelled) {
    discard(*held);
    if (!held->unnamed && is_there(*held))
      fail("cannot delete {}; check the permissions of its folder, or delete it by hand",
           held->path.string());
  }
  return !labelled.empty();
}

void disk_tier::clean_up(const snapshot_format& format) {
  if (!options_.keeps_files) return;
  const std::scoped_lock turn(write_mutex_);
  try {
    scan();
    make_room(0);
    clear_unfinished_sessions(options_.folder);
    const auto is_foreign = [&](const session_entry& held) {
      return held.format != format && held.format != snapshot_format();
    };
    for (const shared_entry& held :
         with_index([&](session_index& files) { return files.select(is_foreign); }))
      check_format(held->path, held->format, format);
  } catch (const foreign_session& problem) {
    warn_of_foreign(problem);
  } catch (const error& problem) {
    options_.warn(problem.what());
  }
}

void disk_tier::report(const snapshot_format& format, prefix_cache_status& status) const {
  const std::scoped_lock lock(mutex_);
  const session_index::usage own = index_.total(format);
  status.on_disk = own.files;
  status.disk_bytes = own.bytes;
}

std::shared_ptr<disk_tier> open_disk_tier(const prefix_cache_options& options) {
  return std::make_shared<disk_tier>(options);
}

void skip_temporary_files(disk_tier& disk) { disk.skip_temporary_files(); }

bool erase_from(disk_tier& disk, std::uint64_t label) { return disk.erase_labelled(label); }

}  // namespace strata::detail
