#include "strata/chat/reply_cache.hpp"

#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <utility>

#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"
#include "strata/os/file.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail::chat {
namespace {

namespace fs = std::filesystem;

/// The file is this line, followed by "DIGEST KEY TEXT" for each note, the oldest first. A note's labels
/// follow its key, in hexadecimal, each after a comma.
constexpr std::string_view heading = "strata notes 1\n";

/// Roughly how many bytes the list and the map use for each note.
constexpr std::uint64_t overhead = 200;

std::uint64_t cost_of(const std::string& key, const std::string& text) {
  return overhead + key.size() + text.size();
}

void replace_file(const fs::path& path, std::string_view lines) {
  staged_file staged(path, staged_file::mode::fresh);
  fs::permissions(staged_file::temporary_name(path), fs::perms::owner_read | fs::perms::owner_write);
  staged.append(std::as_bytes(std::span(heading)));
  staged.append(std::as_bytes(std::span(lines)));
  staged.commit();
}

void append_to_file(const fs::path& path, std::string_view lines) {
  std::ofstream out(path, std::ios::binary | std::ios::app);
  if (!(out << lines << std::flush)) fail("cannot write to it; check that its disk has room");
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
    if (saves_ && fs::exists(file_)) load();
  } catch (const std::exception& problem) {
    give_up_file(problem);
  }
}

reply_cache::~reply_cache() { save(); }

reply_cache::note reply_cache::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = places_.find(key);
  if (found == places_.end()) return nullptr;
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
  if (saves_ && lasting) unsaved_.push_back(key);
}

bool reply_cache::erase_labelled(std::uint64_t label) {
  bool found = false;
  {
    constexpr std::size_t most_erasures = 65536;
    const std::scoped_lock locks(file_mutex_, mutex_);
    if (erasures_.size() == most_erasures) erasures_.pop_front();
    erasures_.emplace_back(std::chrono::steady_clock::now(), label);
    for (auto next = entries_.begin(); next != entries_.end();)
      if (const entry& each = *next++; std::ranges::count(each.kept.labels, label) > 0)
        found = remove(each.key);
    stale_ = saves_;  // The file may also hold notes that have been evicted from RAM.
  }
  save();
  return found;
}

void reply_cache::save() {
  const std::lock_guard lock(file_mutex_);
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
  places_.erase(found);
  entries_.erase(place);
  return true;
}

void reply_cache::load() {
  const std::string contents = read_whole_file(file_, 4 * budget_);
  if (!contents.starts_with(heading)) fail("it is not in this version's format; delete it");
  stale_ = !contents.ends_with('\n');
  for (std::string_view rest = std::string_view(contents).substr(heading.size()); !rest.empty();) {
    std::string_view line = take_until(rest, '\n');
    const std::string_view digest = take_until(line, ' ');
    std::string_view key = take_until(line, ' ');
    if (digest != digest_of({key, line})) {
      stale_ = true;
      continue;
    }
    entry found{std::string(take_until(key, ',')), std::make_shared<const std::string>(line), {}};
    while (!key.empty()) {
      const std::string_view label = take_until(key, ',');
      std::from_chars(label.data(), label.data() + label.size(), found.kept.labels.emplace_back(), 16);
    }
    insert(std::move(found));
  }
}

void reply_cache::write() {
  std::unique_lock lock(mutex_);
  if (!saves_ || (unsaved_.empty() && !stale_)) return;
  if (unsaved_.size() > entries_.size()) {  // Bounds the list while another process holds the file.
    unsaved_.clear();
    stale_ = true;
  }
  lock.unlock();

  create_folder(file_.parent_path());
  const file_lock turn(fs::path(file_) += ".lock", std::try_to_lock);
  if (!turn.held()) return;
  const bool afresh =
      std::exchange(stale_, false) || !fs::exists(file_) || fs::file_size(file_) > 2 * budget_;
  std::vector<entry> due;
  lock.lock();
  for (const std::string& key : std::exchange(unsaved_, {}))
    if (const auto found = places_.find(key); found != places_.end()) due.push_back(*found->second);
  if (afresh) due.assign(entries_.begin(), entries_.end());
  lock.unlock();

  std::string lines;
  for (auto& [key, text, kept] : due) {
    if (!kept.lasting) continue;
    for (const std::uint64_t label : kept.labels) key += fmt::format(",{:x}", label);
    lines += fmt::format("{} {} {}\n", digest_of({key, *text}), key, *text);
  }
  (afresh ? replace_file : append_to_file)(file_, lines);
}

void reply_cache::give_up_file(const std::exception& problem) {
  if (warn_) warn_(fmt::format("Not using {}: {}", file_.string(), problem.what()));
  const std::lock_guard lock(mutex_);
  saves_ = false;
  unsaved_.clear();
}

}  // namespace strata::detail::chat
