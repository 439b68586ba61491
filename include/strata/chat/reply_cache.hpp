#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace strata::detail::chat {

/// A 128-bit hash of these parts in this order, as 32 hexadecimal digits. It is not cryptographic.
std::string digest_of(std::initializer_list<std::string_view> parts);

/// How long an entry of the reply cache may be kept.
struct retention {
  std::vector<std::uint64_t> labels;  ///< Erasing any of these labels erases the entry.
  /// Whether the entry may be written to the file, and so outlive the process.
  bool lasting = true;
  /// When the entry's request began. If one of its labels has been erased since then, the entry is not
  /// stored.
  std::chrono::steady_clock::time_point begun = std::chrono::steady_clock::now();
};

/// A least-recently-used cache of one-line texts ("notes") by key, within a budget in bytes, and optionally
/// backed by a file. Any thread may call it.
class reply_cache {
 public:
  using note = std::shared_ptr<const std::string>;
  using warning_handler = std::function<void(const std::string&)>;

  /// If there is a `file`, the cache starts with its notes, skipping any that are damaged. An error with the
  /// file is reported to `warn`, and the notes are then kept in RAM only.
  explicit reply_cache(std::uint64_t budget, std::filesystem::path file = {}, warning_handler warn = {});
  reply_cache(const reply_cache&) = delete;
  reply_cache& operator=(const reply_cache&) = delete;
  /// Calls `save`.
  ~reply_cache();

  bool has_file() const { return !file_.empty(); }

  /// Returns null if the key is not in the cache or, with `only_lasting`, if its note must not last.
  note find(const std::string& key, bool only_lasting = false);
  /// `key` must have no spaces or commas, and `text` no line break. It never waits for the disk.
  void put(const std::string& key, std::string text, retention kept = {});
  /// Erases the notes with this label, from RAM, the file and every `*.notes` file beside it. Returns whether
  /// there were any. A file that another process is writing to is left for `save`.
  bool erase_labelled(std::uint64_t label);

  /// Appends the new notes to the file, or rewrites the file if it has grown to twice the budget. If another
  /// process is writing to the file, the work is left for the next call.
  void save();

 private:
  struct entry {
    std::string key;
    note text;
    retention kept;
  };

  void insert(entry added);
  bool remove(const std::string& key);
  void load();
  void write();
  bool erase_from_files();
  void give_up_file(const std::exception& problem);

  const std::uint64_t budget_;
  const warning_handler warn_;

  std::mutex mutex_;
  std::list<entry> entries_;  ///< The least recently used entry comes first.
  std::unordered_map<std::string_view, std::list<entry>::iterator> places_;
  std::uint64_t bytes_ = 0;
  /// The most recently erased labels, oldest first. They stop a request that was running during an erasure
  /// from storing its notes afterwards.
  std::deque<std::pair<std::chrono::steady_clock::time_point, std::uint64_t>> erasures_;
  std::unordered_set<std::string> unsaved_;  ///< The keys of the notes that are not yet in the file.
  bool saves_ = false;

  std::mutex file_mutex_;  ///< Lock this before `mutex_`.
  std::filesystem::path file_;
  bool is_damaged_ = false;
  /// The labels whose notes each file may still hold.
  std::map<std::filesystem::path, std::unordered_set<std::uint64_t>> unerased_;
};

}  // namespace strata::detail::chat
