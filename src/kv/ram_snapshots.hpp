#pragma once

#include <functional>
#include <list>

#include "blob_usage.hpp"
#include "prefix_view.hpp"

namespace strata::detail {

/// The prefix cache's RAM tier: snapshots in LRU order. Its size counts a shared blob once.
class ram_snapshots {
 public:
  explicit ram_snapshots(bool any_length) : any_length_(any_length) {}

  std::uint64_t bytes() const { return ram_usage_.bytes(); }
  std::uint64_t bytes_beyond(const kv_snapshot& in_use) const { return ram_usage_.bytes_beyond(in_use); }
  int count() const { return static_cast<int>(entries_.size()); }

  /// Returns the snapshot of `owner` that covers the most of `prompt`, updates `best`, and marks the snapshot
  /// as used. Null if none beats `best`. The most recently used wins a tie.
  shared_snapshot find(std::span<const token_id> prompt, const conversation_owner& owner, best_match& best);

  /// Removes the snapshots that `newer` supersedes, and returns `newer` with their checkpoints added.
  shared_snapshot absorb_into(shared_snapshot newer);
  void add(shared_snapshot newest);
  /// False if none has the label.
  bool erase_labelled(std::uint64_t label);
  /// Removes the snapshots that `newer` supersedes or makes redundant. False if there are none.
  bool erase_earlier_turns(const kv_snapshot& newer);
  /// Whether all that is left is one such snapshot, or `newer` itself, with only its essential checkpoints.
  bool has_only_turn_of(const kv_snapshot& newer) const;

  /// Frees the least useful item: a redundant snapshot, or else an inessential checkpoint, or else the least
  /// recently used snapshot. Only in the last case does it return the snapshot, for the disk tier; otherwise
  /// it returns null. There must be at least one snapshot.
  shared_snapshot evict_one();
  /// Removes all snapshots, and returns those that are not redundant, oldest first.
  std::vector<shared_snapshot> take_all();

 private:
  struct entry {
    shared_snapshot snapshot;
    prefix_view view;
    bool is_redundant = false;  ///< A newer snapshot covers all of it but its last reply.

    added_value added_to(const kv_snapshot& newer) const;
  };
  using position = std::list<entry>::iterator;

  void insert(position before, shared_snapshot snapshot);
  position erase(position where);
  /// Returns whether it removed any.
  bool erase_if(const std::function<bool(const entry&)>& goes);

  bool any_length_;
  std::list<entry> entries_;  ///< Oldest first.
  blob_usage ram_usage_;
};

}  // namespace strata::detail
