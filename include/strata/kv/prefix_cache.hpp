#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>

#include "strata/kv/snapshot.hpp"
#include "strata/os/memory.hpp"

namespace strata::detail {

/// The conversations on disk. Stores may share one, and it may outlive them.
class disk_tier;

struct prefix_cache_options {
  /// For pages and checkpoints, shared ones counted once. Unset: 40% of the RAM to spare, up to 8 GiB.
  std::optional<std::uint64_t> ram_bytes;
  std::uint64_t most_default_bytes = std::uint64_t{8} << 30;
  std::uint64_t least_free_ram = std::uint64_t{1} << 30;  ///< What it leaves to the rest of the machine.
  int least_tokens = 0;                                   ///< Shorter conversations are not kept.
  /// Where conversations go when RAM has no room, and at the end. Empty: they are dropped.
  std::filesystem::path folder;
  /// Whether lasting conversations stay in the folder for later processes. All others are in files without a
  /// name, which the system removes however the process ends.
  bool keeps_files = true;
  std::shared_ptr<disk_tier> disk{};  ///< Null: the store opens the folder for itself.
  std::uint64_t disk_bytes = std::uint64_t{32} << 30;
  std::function<void(const std::string&)> warn;  ///< Hears of files that it passed over. Any thread calls it.
  std::uint64_t least_free_disk = std::uint64_t{4} << 30;
  std::function<std::uint64_t()> free_ram = [] { return available_memory(); };
};

/// Makes the options' folder, or throws, and reads the headers of the files that it keeps.
std::shared_ptr<disk_tier> open_disk_tier(const prefix_cache_options& options);

/// Deletes the files of the conversations that have this label, whatever their model. False if there are
/// none.
bool erase_from(disk_tier& disk, std::uint64_t label);

/// For a process that is about to end: from now on, only lasting conversations are written.
void skip_temporary_files(disk_tier& disk);

struct prefix_cache_status {
  int in_ram = 0, on_disk = 0;
  std::uint64_t ram_bytes = 0, ram_budget = 0, disk_bytes = 0;
};

/// Conversations that are not running: in RAM under a budget, then on disk. Called from one thread.
class prefix_cache {
 public:
  struct match {
    std::shared_ptr<const kv_snapshot> source;  ///< Null if none serves more than was asked.
    int length = 0;  ///< Of the prompt, that `source` can go on from: a checkpoint's place, or any.
    int shared = 0;  ///< The longest start that the prompt has in common with any conversation.
    bool from_disk = false;
  };

  prefix_cache(snapshot_format format, prefix_cache_options options);
  /// Writes what is in RAM to the folder, if there is one. It warns of failures.
  ~prefix_cache();

  /// Of the conversations that `owner` shares, the one that spares `prompt` the most reading, if that is more
  /// than `to_beat` tokens. The prompt's last token is always left to read. From a file comes only as much as
  /// the prompt can use.
  match find(std::span<const token_id> prompt, int to_beat, const conversation_owner& owner = {});

  /// Whether so many more bytes could be held, after dropping what is oldest, within budget and free RAM.
  /// With a folder the budget refuses nothing, since what exceeds it goes on to the disk. It waits for the
  /// disk only if the machine's free RAM is short.
  bool make_room(std::uint64_t bytes);
  /// Whether a conversation of this length would be kept at all.
  bool wants(int tokens) const;

  /// Keeps it, in place of any that it makes needless. Trouble with the disk is a warning.
  void put(std::shared_ptr<const kv_snapshot> finished);

  /// Drops the conversations with this label that are not yet on disk; `erase_from` deletes those that are.
  /// False if there are none.
  bool erase(std::uint64_t label);

  /// Waits until what has left RAM is in the folder.
  void flush();

  prefix_cache_status status() const;

 private:
  class tiers;

  std::unique_ptr<tiers> tiers_;
};

}  // namespace strata::detail
