#pragma once

#include <list>

#include "blob_tally.hpp"
#include "outline.hpp"

namespace strata::detail {

/// The conversations in RAM, by when they were last used. It counts a shared blob once.
class ram_snapshots {
 public:
  explicit ram_snapshots(bool any_length) : any_length_(any_length) {}

  std::uint64_t bytes() const { return tally_.bytes(); }
  int count() const { return static_cast<int>(entries_.size()); }

  /// The one of `owner`'s that betters `best` the most, which counts as a use of it; or null. The newest wins
  /// a tie.
  shared_conversation find(std::span<const token_id> prompt, const conversation_owner& owner, offer& best);

  /// Removes those that `newer` makes needless, and gives it with their checkpoints.
  shared_conversation absorb_into(shared_conversation newer);
  void add(shared_conversation newest);
  /// False if none has the label.
  bool erase_labelled(std::uint64_t label);

  /// Gives up the least useful thing: a conversation that adds only a reply to another, else a checkpoint
  /// outside the core, else the oldest conversation, which it returns. The shelf must not be empty.
  shared_conversation shed();
  /// Empties the shelf, and gives those that are worth a file, oldest first.
  std::vector<shared_conversation> take_all();

 private:
  struct entry {
    shared_conversation whole;
    outline shape;
    bool spare = false;  ///< It adds only a reply to a newer one.
  };
  using position = std::list<entry>::iterator;

  void insert(position before, shared_conversation whole);
  position erase(position where);

  bool any_length_;
  std::list<entry> entries_;  ///< Oldest first.
  blob_tally tally_;
};

}  // namespace strata::detail
