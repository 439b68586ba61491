#include "strata/chat/reply_cache.hpp"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "notes_file.hpp"
#include "strata/core/fail.hpp"
#include "strata/os/file.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail::chat {
namespace {

namespace fs = std::filesystem;

/// Roughly how many bytes the list and the map use for each note.
constexpr std::uint64_t overhead = 200;

std::uint64_t cost_of(const std::string& key, const std::string& text) {
  return overhead + key.size() + text.size();
}

}  // namespace

std::string digest_of(std::initializer_list<std::string_view> parts) {
  XXH128_hash_t hash{};
  for (const std::string_view part : parts)
    hash = XXH3_128bits_withSeed(part.data(), part.size(), hash.low64 + 1);
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

reply_cache::reply_cache(std::uint64_t budget, fs::path file, warning_handler warn)
    : budget_(budget), warn_(std::move(warn)), saves_(!file.empty()), file_(std::move(file)) {
  try {
    if (saves_) load();
  } catch (const std::exception& problem) {
    give_up_file(problem);
  }
}

reply_cache::~reply_cache() { save(); }

reply_cache::note reply_cache::find(const std::string& key, bool only_lasting) {
  const std::lock_guard lock(mutex_);
  const auto found = places_.find(key);
  if (found == places_.end() || (only_lasting && !found->second->kept.lasting)) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return found->second->text;
}

void reply_cache::put(const std::string& key, std::string text, retention kept) {
  const bool lasting = kept.lasting;
  entry added{key, std::make_shared<const std::string>(std::move(text)), std::move(kept)};
  const std::lock_guard lock(mutex_);
  for (auto last = erasures_.rbegin(); last != erasures_.rend() && last->first > added.kept.begun; ++last)
    if (std::ranges::count(added.kept.labels, last->second) > 0) return;
  insert(std::move(added));
  if (saves_ && lasting && places_.contains(key)) unsaved_.insert(key);
}

bool reply_cache::erase_labelled(std::uint64_t label) {
  const std::lock_guard turn(file_mutex_);
  bool found = false;
  {
    constexpr std::size_t most_erasures = 65536;
    const std::lock_guard lock(mutex_);
    if (erasures_.size() == most_erasures) erasures_.pop_front();
    erasures_.emplace_back(std::chrono::steady_clock::now(), label);
    for (auto next = entries_.begin(); next != entries_.end();)
      if (const entry& each = *next++; std::ranges::count(each.kept.labels, label) > 0)
        found = remove(each.key);
  }
  if (file_.empty()) return found;
  // Other models and templates have files of their own in the folder, and may have no server running.
  unerased_[file_].insert(label);
  std::error_code no_folder;
  for (const fs::directory_entry& other : fs::directory_iterator(file_.parent_path(), no_folder))
    if (other.path().extension() == ".notes") unerased_[other.path()].insert(label);
  return erase_from_files() || found;
}

void reply_cache::save() {
  const std::lock_guard lock(file_mutex_);
  erase_from_files();
  try {
    write();
  } catch (const std::exception& problem) {
    give_up_file(problem);
  }
}

void reply_cache::insert(entry added) {
  remove(added.key);
  const std::uint64_t cost = cost_of(added.key, *added.text);
  if (cost > budget_) return;
  while (bytes_ + cost > budget_) remove(entries_.front().key);
  const auto place = entries_.insert(entries_.end(), std::move(added));
  places_.emplace(place->key, place);
  bytes_ += cost;
}

bool reply_cache::remove(const std::string& key) {
  const auto found = places_.find(key);
  if (found == places_.end()) return false;
  const auto place = found->second;
  bytes_ -= cost_of(place->key, *place->text);
  unsaved_.erase(place->key);
  places_.erase(found);
  entries_.erase(place);
  return true;
}

void reply_cache::load() {
  notes_contents found = read_notes(file_, 4 * budget_);
  is_damaged_ = found.is_damaged;
  for (auto& [key, text, labels] : found.notes)
    insert({std::move(key), std::make_shared<const std::string>(std::move(text)), {std::move(labels)}});
}

void reply_cache::write() {
  std::unique_lock lock(mutex_);
  if (!saves_ || (unsaved_.empty() && !is_damaged_)) return;
  lock.unlock();

  create_folder(file_.parent_path());
  const file_lock turn(lock_path(file_), std::try_to_lock);
  if (!turn.held()) return;
  const bool afresh =
      std::exchange(is_damaged_, false) || !fs::exists(file_) || fs::file_size(file_) > 2 * budget_;
  // A note that was saved and has left the file stays out: another server, or the user, has deleted it.
  std::unordered_set<std::string> wanted;
  if (afresh)
    for (saved_note& held : read_notes(file_, 4 * budget_).notes) wanted.insert(std::move(held.key));

  std::vector<saved_note> due;
  const auto add = [&](const entry& each) {
    if (each.kept.lasting) due.push_back({each.key, *each.text, each.kept.labels});
  };
  lock.lock();
  wanted.merge(std::exchange(unsaved_, {}));
  if (afresh) {
    for (const entry& each : entries_)
      if (wanted.contains(each.key)) add(each);
  } else {
    for (const std::string& key : wanted) add(*places_.at(key));
  }
  lock.unlock();
  (afresh ? write_notes : append_notes)(file_, due);
}

bool reply_cache::erase_from_files() {
  bool found = false;
  std::erase_if(unerased_, [&](const auto& job) {
    const fs::path& file = job.first;
    const auto is_erased = [&](const saved_note& held) {
      return std::ranges::any_of(held.labels,
                                 [&](std::uint64_t label) { return job.second.contains(label); });
    };
    try {
      if (!fs::exists(file)) return true;
      const file_lock turn(lock_path(file), std::try_to_lock);
      if (!turn.held()) return false;
      notes_contents held = read_notes(file, 4 * budget_);
      const bool has_any = std::erase_if(held.notes, is_erased) > 0;
      if (has_any || held.is_damaged) write_notes(file, held.notes);
      found |= has_any;
    } catch (const std::exception& problem) {
      if (warn_) warn_(fmt::format("Cannot delete replies from {}: {}", file.string(), problem.what()));
    }
    return true;
  });
  return found;
}

void reply_cache::give_up_file(const std::exception& problem) {
  if (warn_) warn_(fmt::format("Not using {}: {}", file_.string(), problem.what()));
  const std::lock_guard lock(mutex_);
  saves_ = false;
  unsaved_.clear();
}

}  // namespace strata::detail::chat
