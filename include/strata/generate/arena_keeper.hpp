#pragma once

#include <set>

#include "strata/generate/loaded_model.hpp"
#include "strata/generate/sequence_pool.hpp"

namespace strata::detail {

/// Divides a stage's arena: sequences at the front, prompts' loans at the back, and the cache between.
template <backend Backend>
class arena_keeper {
 public:
  explicit arena_keeper(loaded_model<Backend>& loaded)
      : loaded_(loaded), plan_(loaded.plan), pool_(loaded.model, plan_.sequences()) {}

  bool has_room(int sequence, int pages) const {
    return pool_.bytes_if(sequence, pages) <= std::min(plan_.pool_bytes, plan_.arena_bytes - lent());
  }
  void want(int sequence, int pages) { pool_.want(sequence, pages); }

  /// The most that can be lent, leaving `spare` bytes for sequences to grow into.
  std::size_t lendable(std::size_t spare) const {
    const std::size_t front = plan_.complete ? plan_.cache_offset + plan_.cache_bytes
                                             : std::min(pool_.bytes() + spare, plan_.pool_bytes);
    return left_of(plan_.arena_bytes - lent(), front);
  }

  /// The memory is the borrower's from the next `settle` until the result goes.
  memory lend(std::size_t bytes) {
    const auto loan = reaches_.insert(lent() + bytes);
    return {loaded_.arena.get() + plan_.arena_bytes - *loan,
            [this, loan](std::byte*) { reaches_.erase(loan); }};
  }

  /// Makes all that was asked for true, and says whether any sequence may have moved.
  bool settle() {
    const bool moves = !pool_.is_arranged();
    if (!moves && confined_to_ == lent()) return false;
    loaded_.finish_queues();
    std::byte* front = loaded_.arena.get();
    confined_to_ = lent();
    loaded_.cache.confine(front + pool_.bytes(), front + plan_.arena_bytes - confined_to_);
    for (const sequence_pool::move& move : pool_.arrange())
      loaded_.device->copy(queue::compute, front + move.to, front + move.from, move.bytes);
    if (moves) send_page_tables();
    return moves;
  }

  std::byte* state(int sequence) const { return loaded_.arena.get() + pool_.state_offset(sequence); }
  std::byte* page(int sequence, int index) const {
    return loaded_.arena.get() + pool_.page_offset(sequence, index);
  }
  /// On the device.
  std::byte* const* page_table(int sequence) const { return loaded_.step.pages + sequence * table_length_; }

 private:
  std::size_t lent() const { return reaches_.empty() ? 0 : *reaches_.rbegin(); }

  void send_page_tables() {
    std::byte** tables = loaded_.pinned.pages;
    for (int sequence = 0; sequence < plan_.sequences(); ++sequence)
      for (int index = 0; index < pool_.pages_of(sequence); ++index)
        tables[sequence * table_length_ + index] = page(sequence, index);
    loaded_.device->copy(queue::compute, static_cast<void*>(loaded_.step.pages),
                         static_cast<const void*>(tables), sizeof(void*) * plan_.sequences() * table_length_);
    loaded_.finish_queues();
  }

  loaded_model<Backend>& loaded_;
  const memory_plan& plan_;
  sequence_pool pool_;
  std::ptrdiff_t table_length_ = page_count(loaded_.model.context);
  std::multiset<std::size_t> reaches_;  ///< How far from the back each loan ends.
  std::size_t confined_to_ = 0;
};

}  // namespace strata::detail
