#pragma once

// Connects the scheduler to the prefix cache.

#include "strata/kv/prefix_cache.hpp"
#include "strata/runtime/schedule/task.hpp"

namespace strata::detail {

/// Finds the longest already computed prefix of a prompt and restores its KV pages and recurrent state. It
/// looks in two places: the last finished sequence, which stays on the device while nothing else runs, and
/// the prefix cache in RAM and on disk. No decode step may be running during a call.
class prefix_reuse {
 public:
  explicit prefix_reuse(model_runner& runner) : runner_(runner) {}

  /// Sets the prefix cache's options. Until this is called, the cache has its defaults.
  void configure(prefix_cache_options options);

  /// The runner's format. It is computed once, since that reads a sample of every tensor.
  const snapshot_format& format();

  /// Returns how many tokens of a prompt would need prefill. Only the prompt that `starts_next` gets the
  /// sequence that is on the device.
  int uncached_tokens(std::span<const token_id> prompt, const conversation_owner& owner,
                      bool starts_next = true);
  /// Returns a sequence that has room for `prompt` and already holds its longest reusable prefix. Returns
  /// null if a running prefill has borrowed the memory.
  std::unique_ptr<sequence> resume(std::span<const token_id> prompt, const conversation_owner& owner,
                                   reuse_report& reuse);
  /// Likewise, but returns an empty sequence that has room for `positions` tokens.
  std::unique_ptr<sequence> start_empty(int positions, reuse_report& reuse);
  /// Returns the positions at which the job's prefill should checkpoint the recurrent state, beyond the
  /// prefix that `seq` already holds. RAM must also have room for the `others` that the same prefill takes.
  std::vector<int> checkpoints_for(const job& work, const sequence& seq, std::size_t others = 0);

  /// Stores a snapshot of the sequence in the prefix cache, if there is room. `with_state` adds a checkpoint
  /// at the sequence's end; without it, a model with recurrent state can resume only from earlier
  /// checkpoints.
  void save(sequence& seq, const conversation_owner& owner, bool with_state);
  /// Returns a snapshot of the sequence, with its recurrent state, that is not in the prefix cache. Returns
  /// null if the machine lacks the RAM.
  std::shared_ptr<const kv_snapshot> copy_to_ram(sequence& seq);
  /// Keeps a finished sequence on the device for the next request, replacing the previous one.
  void keep_on_device(std::unique_ptr<sequence> seq, conversation_owner owner);
  void clear_device() { resident_.reset(); }

  /// Adds a snapshot to the prefix cache, and records it as its owner's most recent conversation.
  void offer(std::shared_ptr<const kv_snapshot> saved);
  /// Drops the conversations with this label from the device and from RAM. Returns false if there are none.
  bool erase(std::uint64_t label);
  /// Returns the most recently finished conversation of the owner with this `key`, or null.
  std::shared_ptr<const kv_snapshot> last(const std::string& key);
  prefix_cache_status status() const { return cache_ ? cache_->status() : prefix_cache_status{}; }

 private:
  prefix_cache& cache();
  bool has_room(int positions);
  /// Returns the sequence on the device, or a new one.
  std::unique_ptr<sequence> take_sequence();
  /// Compares a prompt with the sequence on the device. Returns the length of their common prefix, and how
  /// much of that can be reused. Recurrent state cannot be rewound, so with it the whole sequence must match.
  std::pair<int, int> match_on_device(std::span<const token_id> prompt,
                                      const conversation_owner& owner) const;

  model_runner& runner_;
  std::optional<snapshot_format> format_;
  std::optional<prefix_cache> cache_;
  std::unique_ptr<sequence> resident_;
  conversation_owner resident_owner_;
  /// For each owner key, the conversation saved last. Only its tokens and owner are filled in.
  std::map<std::string, kv_snapshot> last_;
};

}  // namespace strata::detail
