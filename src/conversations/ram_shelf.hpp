#pragma once

#include <list>
#include <unordered_map>

#include "outline.hpp"

namespace strata::detail {

using shared_conversation = std::shared_ptr<const conversation>;

/// The bytes of its pages and checkpoints.
std::uint64_t bytes_of(const conversation& whole);

/// The conversations in RAM, by when they were last used. It counts a shared blob once.
class ram_shelf {
 public:
  explicit ram_shelf(bool any_length) : any_length_(any_length) {}

  std::uint64_t bytes() const { return bytes_; }
  int count() const { return static_cast<int>(entries_.size()); }

  /// The one that betters `best` the most, which counts as a use of it; or null. The newest wins a tie.
  shared_conversation find(std::span<const token_id> prompt, offer& best);

  /// Removes those that `newer` makes needless, and gives it with their checkpoints.
  shared_conversation absorb_into(shared_conversation newer);
  void add(shared_conversation newest);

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
  void count_holders(const conversation& whole, int change);

  bool any_length_;
  std::list<entry> entries_;  ///< Oldest first.
  std::unordered_map<const page_buffer*, int> holders_;
  std::uint64_t bytes_ = 0;
};

}  // namespace strata::detail
