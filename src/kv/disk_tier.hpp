#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include "session_index.hpp"
#include "session_reader.hpp"
#include "strata/kv/prefix_cache.hpp"

namespace strata::detail {

/// The prefix cache's session files, under a budget, and an index of their headers. Other processes may be
/// using the folder too. It knows its files by their names, and touches no others. Any thread may call it.
/// Trouble is a warning.
class disk_tier {
 public:
  explicit disk_tier(const prefix_cache_options& options);

  /// The file of `owner`'s that betters `best` the most, or null.
  shared_entry find(std::span<const token_id> prompt, const snapshot_format& format,
                    const conversation_owner& owner, best_match& best);
  /// Its first `length` tokens, and the checkpoint there. Null if it cannot be read; it is then forgotten.
  std::shared_ptr<const kv_snapshot> read(const session_entry& source, int length);

  /// Writes it with its core checkpoints, in place of the files that it makes needless.
  void save(const kv_snapshot& evicted, const snapshot_format& format);
  void skip_temporary_files() { skips_temporary_ = true; }
  /// See `erase_from`.
  bool erase_labelled(std::uint64_t label);
  /// Clears what killed writers left and what exceeds the budget, and tells of files of another format.
  void clean_up(const snapshot_format& format);

  /// Fills in the figures for the files of this format.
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
  /// Null if there is none.
  shared_entry longest_unused(bool only_unnamed);

  void write(kv_snapshot evicted, const snapshot_format& format);
  /// A restored conversation has only the checkpoint that it went on from, and not the system prompt's. False
  /// if `older` has such a one to give, and it cannot be read.
  bool take_over_first_checkpoint(const session_entry& older, kv_snapshot& newer);
  /// Removes files until `bytes` more would fit, or none if that cannot be: the needless, then the oldest.
  void make_room(std::uint64_t bytes, std::vector<shared_entry> superseded = {});

  prefix_cache_options options_;
  std::atomic<bool> skips_temporary_ = false;
  std::mutex write_mutex_;  ///< Replicas take turns to write. Taken before `mutex_`.

  mutable std::recursive_mutex mutex_;
  session_index index_;
  clock::time_point next_scan_;
  bool warned_of_foreign_ = false;
};

}  // namespace strata::detail
