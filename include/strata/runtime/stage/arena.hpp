#pragma once

#include <cstring>
#include <set>

#include "strata/kv/offload.hpp"
#include "strata/kv/page_pool.hpp"
#include "strata/runtime/stage/loaded_stage.hpp"

namespace strata::detail {

/// Divides a stage's arena: sequences' recurrent states and KV pages at the front, the buffers that prefills
/// borrow at the back, and the expert cache in between. It also assigns the KV pages that are offloaded to
/// RAM.
///
/// `want` and `lend` only record a request, so they are safe while a step is running. The next `take_turn`
/// evicts experts, moves pages and updates the page tables.
template <backend Backend>
class stage_arena {
 public:
  explicit stage_arena(loaded_stage<Backend>& loaded)
      : loaded_(loaded), model_(loaded.model), plan_(loaded.plan) {}

  bool has_room(int sequence, int pages) const {
    return offloaded_.has_room(sequence, offloaded_pages(model_, pages)) &&
           pool_.bytes_if(sequence, device_pages(model_, pages)) <=
               std::min(plan_.pool_bytes, plan_.arena_bytes - lent());
  }

  void want(int sequence, int pages) {
    pool_.want(sequence, device_pages(model_, pages));
    page_counts& counts = counts_[sequence];
    counts.wanted = model_.page_bytes > 0 ? std::max(pages, 0) : 0;
    counts.cleared = std::min(counts.cleared, counts.wanted);
    if (counts.cleared < counts.wanted) tables_are_stale_ = true;
    const auto before = static_cast<int>(offloaded_.places_of(sequence).size());
    const int after = offloaded_pages(model_, pages);
    if (after == before) return;
    offloaded_.want(sequence, after);
    tables_are_stale_ = true;
    if (before == 0 || after < before) forget_cached_blocks(sequence);
  }

  /// Schedules a reset of the device's cache of the sequence's offloaded KV blocks. Call it when the
  /// sequence's pages are about to be overwritten.
  void forget_cached_blocks(int sequence) {
    if (offloaded_.places_of(sequence).empty()) return;
    stale_block_caches_.insert(sequence);
    tables_are_stale_ = true;
  }

  /// Returns the most bytes that a prefill can borrow while leaving `spare` bytes for sequences to grow into.
  std::size_t lendable(std::size_t spare) const {
    const std::size_t front = plan_.complete ? plan_.cache_offset + plan_.cache_bytes
                                             : std::min(pool_.bytes() + spare, plan_.pool_bytes);
    return left_of(plan_.arena_bytes - lent(), front);
  }

  /// Lends memory from the back of the arena. The borrower may use it from the next `take_turn` until the
  /// returned handle is destroyed.
  memory lend(std::size_t bytes) {
    const auto loan = loan_ends_.insert(lent() + bytes);
    return {loaded_.arena.get() + plan_.arena_bytes - *loan,
            [this, loan](std::byte*) { loan_ends_.erase(loan); }};
  }

  /// Call this before using the stage. Decode and each prefill share its pinned buffers and its cache, so
  /// when the `user` changes, the previous one's copies are waited for. Returns true if the user must look up
  /// its sequence's addresses again.
  bool take_turn(const void* user) {
    const bool another = std::exchange(last_user_, user) != user;
    if (another) loaded_.finish_queues();
    return apply_changes() || another;
  }
  /// The same for the work between steps: copying KV pages and state, and refilling the cache.
  void take_turn() { take_turn(this); }

  std::byte* state(int sequence) const { return loaded_.arena.get() + pool_.state_offset(sequence); }
  /// Returns the host's copy of the sequence's page table.
  std::byte* const* table_of(int sequence) const { return loaded_.pinned.pages + sequence * table_length_; }
  std::byte* page(int sequence, int index) const { return table_of(sequence)[index]; }
  /// Returns the device's copy of the sequence's page table.
  std::byte* const* page_table(int sequence) const { return loaded_.step.pages + sequence * table_length_; }

 private:
  struct page_counts {
    int wanted = 0;
    int cleared = 0;  ///< How many leading pages have been zeroed since another sequence used their memory.
  };

  std::size_t lent() const { return loan_ends_.empty() ? 0 : *loan_ends_.rbegin(); }

  /// Applies the pending requests: confines the expert cache to the space left, compacts the sequences, and
  /// uploads the page tables. Returns whether any sequence's addresses may have changed.
  bool apply_changes() {
    const bool moves = !pool_.is_arranged() || tables_are_stale_;
    if (!moves && confined_to_ == lent()) return false;
    loaded_.finish_queues();
    std::byte* front = loaded_.arena.get();
    confined_to_ = lent();
    loaded_.cache.confine(front + pool_.bytes(), front + plan_.arena_bytes - confined_to_);
    for (const page_pool::move& move : pool_.arrange())
      loaded_.device->copy(queue::compute, front + move.to, front + move.from, move.bytes);
    if (moves) send_page_tables();
    return moves;
  }

  void write_page_table(int sequence) {
    const kv_offload_shape& offload = model_.shape.attention.offload;
    std::byte** table = loaded_.pinned.pages + sequence * table_length_;
    for (int index = 0; index < pool_.pages_of(sequence); ++index)
      table[index < offload.first ? index : index + offload.end - offload.first] =
          loaded_.arena.get() + pool_.page_offset(sequence, index);
    const std::span<const int> places = offloaded_.places_of(sequence);
    std::ranges::transform(places, table + offload.first,
                           [&](int place) { return loaded_.pinned.offloaded + place * model_.page_bytes; });
    if (stale_block_caches_.erase(sequence) > 0 && !places.empty())
      loaded_.device->clear(table[offload.end], model_.page_bytes);
    clear_new_pages(sequence);
  }

  /// Zeroes the sequence's new pages. A snapshot copies whole pages, so their unused positions must not leak
  /// another conversation's data.
  void clear_new_pages(int sequence) {
    page_counts& counts = counts_[sequence];
    std::vector<std::byte*> in_ram;
    for (; counts.cleared < counts.wanted; ++counts.cleared) {
      if (model_.shape.attention.offload.holds(counts.cleared)) {
        in_ram.push_back(page(sequence, counts.cleared));
      } else {
        loaded_.device->clear(page(sequence, counts.cleared), model_.page_bytes);
      }
    }
    loaded_.device->for_each(static_cast<int>(in_ram.size()),
                             [&](int index) { std::memset(in_ram[index], 0, model_.page_bytes); });
  }

  void send_page_tables() {
    for (int sequence = 0; sequence < plan_.sequences(); ++sequence) write_page_table(sequence);
    tables_are_stale_ = false;
    loaded_.device->copy(queue::compute, static_cast<void*>(loaded_.step.pages),
                         static_cast<const void*>(loaded_.pinned.pages),
                         sizeof(void*) * plan_.sequences() * table_length_);
    loaded_.finish_queues();
  }

  loaded_stage<Backend>& loaded_;
  const model_description& model_;
  const memory_plan& plan_;
  page_pool pool_{model_, plan_.sequences()};
  kv_offload_pool offloaded_{model_, plan_.sequences()};
  std::ptrdiff_t table_length_ = table_length(model_);
  std::vector<page_counts> counts_ = std::vector<page_counts>(plan_.sequences());
  bool tables_are_stale_ = false;
  std::set<int> stale_block_caches_;  ///< The sequences whose caches of offloaded KV blocks must be reset.
  /// For each loan, the distance in bytes from its start to the arena's end.
  std::multiset<std::size_t> loan_ends_;
  std::size_t confined_to_ = 0;
  const void* last_user_ = nullptr;
};

}  // namespace strata::detail
