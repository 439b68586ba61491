#include "disk_shelf.hpp"

#include <algorithm>
#include <utility>

#include "session_writer.hpp"
#include "strata/core/fail.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

/// Every request lists the folder, and looks at each file's tokens.
constexpr std::size_t most_files = 4096;

/// A name stands for its contents, so a header once read need never be read again.
std::string name_for(std::uint64_t digest) { return fmt::format("strata-{:016x}.session", digest); }

bool is_ours(const fs::path& path) {
  const std::u8string name = path.filename().u8string();
  constexpr std::u8string_view before = u8"strata-", after = u8".session";
  return name.size() == before.size() + 16 + after.size() && name.starts_with(before) &&
         name.ends_with(after) &&
         name.find_first_not_of(u8"0123456789abcdef", before.size()) == name.size() - after.size();
}

std::vector<fs::path> list_files(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code problem;
  for (fs::directory_iterator next(folder, problem), end; !problem && next != end; next.increment(problem))
    if (is_ours(next->path())) paths.push_back(next->path());
  return paths;
}

/// Another store may have been quicker, so neither of these minds failing.
void mark_as_used(const fs::path& path) {
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
}

void discard(const fs::path& path) {
  std::error_code ignored;
  fs::remove(path, ignored);
}

/// Whether `held` can go on from every place that `wanted` can.
bool covers(const outline& held, const outline& wanted) {
  return held.shared_with(wanted.tokens) >= wanted.end() && std::ranges::includes(held.places, wanted.places);
}

}  // namespace

disk_shelf::disk_shelf(const conversation_format& format, const store_options& options)
    : format_(format), options_(options) {
  create_folder(options.folder);
  refresh();
}

void disk_shelf::pass_over(const fs::path& path, const std::exception& problem) {
  const std::scoped_lock lock(mutex_);
  known_[path] = nullptr;
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return;  // Another store removed it.
  if (dynamic_cast<const damaged_session*>(&problem) != nullptr) {
    discard(path);
    if (!fs::exists(path, ignored)) known_.erase(path);  // Saved again, it would get the same name.
    options_.warn(fmt::format("Removed a saved conversation: {}", problem.what()));
  } else if (dynamic_cast<const foreign_session*>(&problem) == nullptr) {
    options_.warn(fmt::format("Passing over a saved conversation: {}", problem.what()));
  } else if (!std::exchange(told_of_foreign_, true)) {
    options_.warn(fmt::format("Passing over a saved conversation, and any like it: {}", problem.what()));
  }
}

disk_shelf::shared_entry disk_shelf::index(const fs::path& path) {
  if (const auto seen = known_.find(path); seen != known_.end()) return seen->second;
  try {
    const session_reader reader(path, format_);
    auto found = std::make_shared<entry>(entry{path, reader.file_bytes(), reader.header().tokens});
    found->shape = {.tokens = found->tokens, .any_length = format_.any_length};
    for (const session_checkpoint& point : reader.header().checkpoints)
      found->shape.places.push_back(point.place);
    return known_[path] = found;
  } catch (const error& problem) {
    pass_over(path, problem);
    return nullptr;
  }
}

std::vector<disk_shelf::shared_entry> disk_shelf::refresh() {
  const std::scoped_lock lock(mutex_);
  std::vector<fs::path> paths = list_files(options_.folder);
  std::ranges::sort(paths);
  std::erase_if(known_, [&](const auto& seen) { return !std::ranges::binary_search(paths, seen.first); });
  std::vector<shared_entry> usable;
  bytes_ = 0;
  for (const fs::path& path : paths)
    if (shared_entry found = index(path)) {
      bytes_ += found->bytes;
      usable.push_back(std::move(found));
    }
  count_ = static_cast<int>(usable.size());
  return usable;
}

disk_shelf::shared_entry disk_shelf::find(std::span<const token_id> prompt, offer& best) {
  shared_entry found;
  for (const shared_entry& candidate : refresh())
    if (best.consider(candidate->shape, prompt)) found = candidate;
  return found;
}

std::shared_ptr<const conversation> disk_shelf::read(const entry& source, int length) {
  try {
    const session_reader reader(source.path, format_);
    if (reader.header().tokens != source.tokens)
      fail("{} was changed while in use; leave that folder to the server", source.path.string());
    auto restored = std::make_shared<const conversation>(reader.read(length, length));
    if (!format_.any_length && restored->checkpoints.empty())
      fail("{} lost a checkpoint while in use; leave that folder to the server", source.path.string());
    mark_as_used(source.path);
    return restored;
  } catch (const std::exception& problem) {
    pass_over(source.path, problem);
    return nullptr;
  }
}

bool disk_shelf::take_over_first_checkpoint(const entry& older, conversation& newer) {
  if (older.shape.places.empty()) return true;
  const int place = older.shape.places.front();
  if (place > older.shape.shared_with(newer.tokens)) return true;
  if (!newer.checkpoints.empty() && newer.checkpoints.begin()->first <= place) return true;
  try {
    const session_reader reader(older.path, format_);
    const auto& points = reader.header().checkpoints;
    if (reader.header().tokens != older.tokens || points.empty() || points.front().place != place)
      return false;
    newer.checkpoints[place] = reader.read_first_checkpoint();
    return true;
  } catch (const error& problem) {
    pass_over(older.path, problem);
    return false;
  }
}

void disk_shelf::make_room(std::uint64_t bytes, const std::vector<shared_entry>& needless) const {
  struct aged_file {
    fs::path path;
    std::uint64_t bytes;
  };
  std::multimap<fs::file_time_type, aged_file> files;
  std::uint64_t held = 0;
  for (const fs::path& path : list_files(options_.folder)) {
    std::error_code gone;
    const std::uint64_t size = fs::file_size(path, gone);
    if (gone) continue;
    const bool first = std::ranges::any_of(needless, [&](const auto& older) { return older->path == path; });
    files.emplace(first ? fs::file_time_type::min() : fs::last_write_time(path, gone), aged_file{path, size});
    held += size;
  }
  std::uint64_t excess = held + bytes - std::min(held + bytes, options_.disk_bytes);
  if (bytes > 0) excess = std::max(excess, disk_shortfall(options_.folder, bytes + options_.least_free_disk));
  if (excess > held) return;
  for (auto oldest = files.begin(); excess > 0 || files.size() > most_files; oldest = files.erase(oldest)) {
    discard(oldest->second.path);
    excess -= std::min(excess, oldest->second.bytes);
  }
}

void disk_shelf::write(conversation leaving) {
  thin_out(leaving.checkpoints, core_checkpoints);
  const outline shape = outline_of(leaving, format_.any_length);
  const std::vector<shared_entry> files = refresh();
  for (const shared_entry& held : files)
    if (covers(held->shape, shape)) return mark_as_used(held->path);

  std::vector<shared_entry> needless;
  for (const shared_entry& older : files)
    if (surplus_of(older->shape, shape) != surplus::more && take_over_first_checkpoint(*older, leaving))
      needless.push_back(older);
  thin_out(leaving.checkpoints, core_checkpoints);

  const session_writer writer(leaving, format_);
  if (writer.file_bytes() > options_.disk_bytes)
    fail("it takes {}, and {} may hold {}; raise that limit", format_bytes(writer.file_bytes()),
         options_.folder.string(), format_bytes(options_.disk_bytes));
  // The needless go first if room is short, but otherwise stay until their successor is safe.
  make_room(writer.file_bytes(), needless);
  const fs::path path = options_.folder / name_for(writer.digest());
  writer.write(path, options_.least_free_disk);
  mark_as_used(path);
  for (const shared_entry& older : needless)
    if (older->path != path) discard(older->path);
  make_room(0);  // Another store may have written meanwhile.
}

void disk_shelf::save(const conversation& leaving) {
  try {
    write(leaving);
  } catch (const std::exception& problem) {
    options_.warn(
        fmt::format("A conversation of {} tokens was not saved: {}", leaving.tokens.size(), problem.what()));
  }
  refresh();
}

void disk_shelf::tidy() {
  try {
    clear_unfinished_session(options_.folder);
  } catch (const error& problem) {
    options_.warn(problem.what());
  }
  make_room(0);
  refresh();
}

void disk_shelf::report(store_status& status) const {
  const std::scoped_lock lock(mutex_);
  status.on_disk = count_;
  status.disk_bytes = bytes_;
}

}  // namespace strata::detail
