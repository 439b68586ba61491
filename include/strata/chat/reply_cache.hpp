#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace strata::detail::chat {

/// 32 hexadecimal digits that stand for these parts, in this order. Not secure against forgery.
std::string digest_of(std::initializer_list<std::string_view> parts);

/// How long a note may be kept.
struct retention {
  std::vector<std::uint64_t> labels;  ///< By which it can be erased.
  bool lasting = true;                ///< Whether it may go into the file.
  /// When its request began. A label that has been erased since then erases the note too.
  std::chrono::steady_clock::time_point begun = std::chrono::steady_clock::now();
};

/// Lines of text by key, within a budget: the least recently used go first. Any thread may call it.
class reply_cache {
 public:
  using note = std::shared_ptr<const std::string>;
  using warning_handler = std::function<void(const std::string&)>;

  /// With a `file`, it starts with the notes there, less any that are damaged. Trouble with the file is a
  /// warning, after which the notes live in RAM alone.
  explicit reply_cache(std::uint64_t budget, std::filesystem::path file = {}, warning_handler warn = {});
  reply_cache(const reply_cache&) = delete;
  reply_cache& operator=(const reply_cache&) = delete;
  /// Saves.
  ~reply_cache();

  /// Null if there is none.
  note find(const std::string& key);
  /// `key` has no spaces or commas, and `text` no line break. It never waits for the disk.
  void put(const std::string& key, std::string text, retention kept = {});
  /// Erases the notes with this label, and rewrites the file without them. Whether there were any.
  bool erase_labelled(std::uint64_t label);

  /// Adds the new notes to the file, or rewrites one that has grown to twice the budget. If another process
  /// is writing to it, that is left for the next call.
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
  void give_up_file(const std::exception& problem);

  const std::uint64_t budget_;
  const warning_handler warn_;

  std::mutex mutex_;
  std::list<entry> entries_;  ///< The least recently used first.
  std::unordered_map<std::string_view, std::list<entry>::iterator> places_;
  std::uint64_t bytes_ = 0;
  /// The latest erasures, oldest first, for the notes of requests that were still running.
  std::deque<std::pair<std::chrono::steady_clock::time_point, std::uint64_t>> erasures_;
  std::vector<std::string> unsaved_;  ///< Keys.
  bool saves_ = false;

  std::mutex file_mutex_;  ///< Taken before `mutex_`.
  std::filesystem::path file_;
  bool stale_ = false;  ///< The file must be rewritten: it is damaged, or holds what has been erased.
};

}  // namespace strata::detail::chat
