#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include "session_index.hpp"
#include "session_reader.hpp"
#include "strata/kv/prefix_cache.hpp"

namespace strata::detail {

/// The prefix cache's disk tier: a folder of session files under a size budget, and an index of their
/// headers. Other processes may use the same folder. It recognises its files by their names, and touches no
/// others. Any thread may call it. Most failures are reported as warnings.
class disk_tier {
 public:
  explicit disk_tier(const prefix_cache_options& options);

  /// Returns the file of `owner` that covers the most of `prompt`, and updates `best`. Null if none beats
  /// `best`.
  shared_entry find(std::span<const token_id> prompt, const snapshot_format& format,
                    const conversation_owner& owner, best_match& best);
  /// Reads a file's first `length` tokens, with their KV pages and the checkpoint at that position. If that
  /// fails, it returns null and the file is not offered again.
  std::shared_ptr<const kv_snapshot> read(const session_entry& source, int length);

  /// Writes a snapshot with its essential checkpoints, and deletes the files that it supersedes.
  void save(const kv_snapshot& evicted, const snapshot_format& format);
  void skip_temporary_files() { skips_temporary_ = true; }
  /// See `erase_from`.
  bool erase_labelled(std::uint64_t label);
  /// Deletes the partial files of killed writers and the files over the budget, and warns of files of another
  /// format.
  void clean_up(const snapshot_format& format);

  /// Sets the disk fields of `status`, counting only the files of this format.
  void report(const snapshot_format& format, prefix_cache_status& status) const;

 private:
  using clock = std::chrono::steady_clock;

  /// Brings the index up to date with what other processes have done to the folder.
  void scan();
  void add_to_index(const std::filesystem::path& path, std::shared_ptr<const file> unnamed = nullptr,
                    std::uint64_t unnamed_bytes = 0);
  void skip_file(const std::filesystem::path& path, const std::exception& problem);
  void warn_of_foreign(const std::exception& problem);
  /// Calls `use` with the index, under its lock.
  template <class Use>
  auto with_index(Use use) {
    const std::scoped_lock lock(mutex_);
    return use(index_);
  }

  void mark_as_used(const std::filesystem::path& path);
  void discard(const session_entry& held);
  /// The least recently used file, or null if there is none.
  shared_entry longest_unused(bool only_unnamed);

  void write(kv_snapshot evicted, const snapshot_format& format);
  /// Copies the first checkpoint of `older` (the end of the system prompt) into `newer`, if it is in their
  /// common prefix and `newer` has none as early. A snapshot that was restored from disk lacks it, since only
  /// the checkpoint it resumed at was read. Returns false if that checkpoint cannot be read.
  bool take_over_first_checkpoint(const session_entry& older, kv_snapshot& newer);
  /// Deletes files until `bytes` more would fit both the budget and the drive (less `least_free_disk`), and
  /// the counts are within `most_files` and `most_unnamed_files`. The `superseded` go first, then the least
  /// recently used. Deletes none if deleting all would not free enough bytes.
  void make_room(std::uint64_t bytes, std::vector<shared_entry> superseded = {});

  prefix_cache_options options_;
  std::atomic<bool> skips_temporary_ = false;
  /// Serialises the writes of engines that share the tier. Locked before `mutex_`.
  std::mutex write_mutex_;

  mutable std::recursive_mutex mutex_;
  session_index index_;
  clock::time_point next_scan_;
  bool warned_of_foreign_ = false;
};

}  // namespace strata::detail
