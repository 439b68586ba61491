#pragma once

#include "strata/kv/prefix_cache.hpp"
#include "strata/runtime/schedule/task.hpp"

namespace strata::detail {

/// Sees that no prompt is read twice. It keeps the last sequence on the device while nothing else runs, and
/// all that are worth it in the store. No step may be running while it is called.
class prefix_reuse {
 public:
  explicit prefix_reuse(model_runner& runner) : runner_(runner) {}

  /// Until this is called, the store has its default options.
  void configure(prefix_cache_options options);

  /// How much of a prompt would have to be read.
  int uncached_tokens(std::span<const token_id> prompt, const conversation_owner& owner);
  /// A sequence with room for `prompt`, and as much of it read as is known. Null if a prompt has borrowed the
  /// room.
  std::unique_ptr<sequence> resume(std::span<const token_id> prompt, const conversation_owner& owner,
                                   reuse_report& reuse);
  /// Where a job's prompt is worth a checkpoint, beyond what its sequence has.
  std::vector<int> checkpoints_for(const job& work, const sequence& seq);

  /// Puts a copy in the store, if there is room. Only `with_state` can it go on from its very end.
  void save(sequence& seq, const conversation_owner& owner, bool with_state);
  /// Leaves a sequence on the device, in place of the last one.
  void keep_on_device(std::unique_ptr<sequence> seq, conversation_owner owner);
  void clear_device() { resident_.reset(); }

  void offer(std::shared_ptr<const kv_snapshot> saved);
  /// Drops the conversations with this label from the device and from RAM. False if there are none.
  bool erase(std::uint64_t label);
  /// The conversation that finished last among those of an owner's `key`, or null.
  std::shared_ptr<const kv_snapshot> last(const std::string& key);
  prefix_cache_status status() const { return cache_ ? cache_->status() : prefix_cache_status{}; }

 private:
  prefix_cache& cache();
  /// What the sequence on the device shares with a prompt, and what of that it can go on from.
  std::pair<int, int> match_on_device(std::span<const token_id> prompt,
                                      const conversation_owner& owner) const;

  model_runner& runner_;
  std::optional<prefix_cache> cache_;
  std::unique_ptr<sequence> resident_;
  conversation_owner resident_owner_;
  /// By key: the conversation that was saved last, with only its tokens and its owner.
  std::map<std::string, kv_snapshot> last_;
};

}  // namespace strata::detail
