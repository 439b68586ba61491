#pragma once

#include <list>

#include "blob_usage.hpp"
#include "prefix_view.hpp"

namespace strata::detail {

/// The conversations in RAM, by when they were last used. It counts a shared blob once.
class ram_snapshots {
 public:
  explicit ram_snapshots(bool any_length) : any_length_(any_length) {}

  std::uint64_t bytes() const { return ram_usage_.bytes(); }
  int count() const { return static_cast<int>(entries_.size()); }

  /// The one of `owner`'s that betters `best` the most, which counts as a use of it; or null. The newest wins
  /// a tie.
  shared_snapshot find(std::span<const token_id> prompt, const conversation_owner& owner, best_match& best);

  /// Removes those that `newer` makes needless, and gives it with their checkpoints.
  shared_snapshot absorb_into(shared_snapshot newer);
  void add(shared_snapshot newest);
  /// False if none has the label.
  bool erase_labelled(std::uint64_t label);

  /// Gives up the least useful thing: a conversation that adds only a reply to another, else a checkpoint
  /// outside the core, else the oldest conversation, which it returns. The shelf must not be empty.
  shared_snapshot evict_one();
  /// Empties the shelf, and gives those that are worth a file, oldest first.
  std::vector<shared_snapshot> take_all();

 private:
  struct entry {
    shared_snapshot snapshot;
    prefix_view view;
    bool is_redundant = false;  ///< It adds only a reply to a newer one.
  };
  using position = std::list<entry>::iterator;

  void insert(position before, shared_snapshot snapshot);
  position erase(position where);

  bool any_length_;
  std::list<entry> entries_;  ///< Oldest first.
  blob_usage ram_usage_;
};

}  // namespace strata::detail
