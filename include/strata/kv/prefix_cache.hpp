#pragma once

// The prefix cache keeps snapshots of finished conversations, so that a later prompt with the same prefix
// need not be prefilled again.

#include <filesystem>
#include <functional>
#include <optional>
#include <span>

#include "strata/kv/snapshot.hpp"
#include "strata/os/memory.hpp"

namespace strata::detail {

/// The prefix cache's disk tier. Several caches may share one, and it may outlive them.
class disk_tier;

struct prefix_cache_options {
  /// The RAM budget for KV pages and checkpoints, counting shared ones once. Unset: 40% of the free RAM above
  /// `least_free_ram`, up to `most_default_bytes`; with a disk tier, the current conversation may exceed
  /// that.
  std::optional<std::uint64_t> ram_bytes;
  std::uint64_t most_default_bytes = std::uint64_t{8} << 30;
  /// Bytes left free for the rest of the machine.
  std::uint64_t least_free_ram = std::uint64_t{1} << 30;
  int least_tokens = 0;  ///< Shorter conversations are not kept.
  /// The disk tier's folder, where snapshots go when they are evicted from RAM and at shutdown. Empty: they
  /// are dropped.
  std::filesystem::path folder;
  /// Whether lasting snapshots stay in the folder for later processes. All other snapshots go to unnamed
  /// files, which the system removes however the process ends.
  bool keeps_files = true;
  std::shared_ptr<disk_tier> disk{};  ///< If null, the cache opens its own disk tier on `folder`.
  std::uint64_t disk_bytes = std::uint64_t{32} << 30;
  /// Called, from any thread, with warnings such as a file that was skipped or not saved.
  std::function<void(const std::string&)> warn;
  std::uint64_t least_free_disk = std::uint64_t{4} << 30;
  std::function<std::uint64_t()> free_ram = [] { return available_memory(); };
};

/// Creates `options.folder`, or throws, and indexes the session files that are already in it.
std::shared_ptr<disk_tier> open_disk_tier(const prefix_cache_options& options);

/// Deletes the files of the conversations that have this label, whatever their model. False if there are
/// none.
bool erase_from(disk_tier& disk, std::uint64_t label);

/// Call at shutdown: from then on only lasting snapshots are written, since the others would vanish at once.
void skip_temporary_files(disk_tier& disk);

struct prefix_cache_status {
  int in_ram = 0, on_disk = 0;
  std::uint64_t ram_bytes = 0, ram_budget = 0, disk_bytes = 0;
};

/// Stores snapshots, in RAM under a budget and then on disk, and finds the one with the longest usable prefix
/// of a prompt. Call it from one thread.
class prefix_cache {
 public:
  struct match {
    /// Null if no snapshot covers more than `to_beat` tokens.
    std::shared_ptr<const kv_snapshot> source;
    /// How many of the prompt's tokens `source` covers. With recurrent state, this is a checkpoint's
    /// position.
    int length = 0;
    int shared = 0;  ///< The longest prefix that the prompt shares with any snapshot, usable or not.
    bool from_disk = false;
  };

  prefix_cache(snapshot_format format, prefix_cache_options options);
  /// Writes the snapshots in RAM to the disk tier, if there is one. Failures are warnings.
  ~prefix_cache();

  /// Among the snapshots that `owner` may use, finds the one that saves `prompt` the most prefill, if that is
  /// more than `to_beat` tokens. The prompt's last token is never covered, because its logits are needed.
  /// From a file, only the part that the prompt can use is read.
  match find(std::span<const token_id> prompt, int to_beat, const conversation_owner& owner = {});
  /// Returns how many of the prompt's tokens the best snapshot covers. It reads no file.
  int cached_tokens(std::span<const token_id> prompt, const conversation_owner& owner = {});

  /// Evicts snapshots to make room for `bytes` more, and returns whether they fit the budget and the
  /// machine's free RAM. With a disk tier the budget refuses nothing, since a snapshot that exceeds it goes
  /// straight to disk. It waits for disk writes only if free RAM is short and they will free enough. `in_use`
  /// has the pages and checkpoints that the caller holds, which no eviction or write can free. Its tokens and
  /// owner, if given, identify the caller's earlier turns, which are dropped and not written if RAM is short.
  bool make_room(std::uint64_t bytes, const kv_snapshot& in_use = {});
  /// Likewise, for bytes that are not for the cache, and so do not count towards its budget.
  bool free_ram_for(std::uint64_t bytes, const kv_snapshot& in_use);
  /// Drops the checkpoints of a conversation of `tokens` that the RAM budget could not hold, apart from the
  /// essential ones.
  void thin(std::map<int, checkpoint>& checkpoints, int tokens) const;
  /// Whether a conversation of this length would be kept at all.
  bool wants(int tokens) const;

  /// Stores a snapshot, and removes those that it supersedes. Disk errors are only warnings.
  void put(std::shared_ptr<const kv_snapshot> finished);

  /// Drops the conversations with this label that are not yet on disk; `erase_from` deletes those that are.
  /// False if there are none.
  bool erase(std::uint64_t label);

  /// Waits until the snapshots that were evicted from RAM have been written to disk.
  void flush();

  prefix_cache_status status() const;

 private:
  class tiers;

  std::unique_ptr<tiers> tiers_;
};

}  // namespace strata::detail
