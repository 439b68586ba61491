#pragma once

#include <deque>
#include <string>

#include "strata/os/pages.hpp"
#include "strata/storage/ram_tier.hpp"

namespace strata::detail {

/// A buffer in RAM for one packed expert.
struct ram_slot {
  std::byte* host = nullptr;
  const std::byte* device = nullptr;  ///< The device's address for `host`. Null unless it is pinned.
  expert_id expert{-1, 0};
  /// Shared with the leases, so its use count shows whether any is alive.
  std::shared_ptr<const void> hold{};
  std::size_t missing_bytes = 0;  ///< Bytes that are still being read.
  std::string problem{};          ///< The error message if the read failed.
  /// Sequence number of the slot's last fill, within its layer or among the transit slots.
  std::uint64_t arrival = 0;
  std::uint64_t batch = 0;       ///< The number of the batch that has yet to take this expert.
  std::uint64_t decode_use = 0;  ///< The layer's `decode_uses` when decode last took this expert.
  bool taken = false;            ///< Whether the expert has been leased since it was read.

  bool is_empty() const { return expert.layer < 0; }
};

/// Owns a RAM tier's memory, tracks which expert is in which slot, and chooses what to evict. It reads from
/// disk only in its constructor; after that the caller does the reads.
class ram_slots {
 public:
  /// Allocates the memory, and loads each layer's slots with its experts of highest worth.
  ram_slots(const storage_context& context, tier_rule rule);

  /// Whether every expert has a permanent slot, so that nothing is ever evicted or read again.
  bool complete() const { return complete_; }
  ram_slot* find(expert_id id) const { return layers_[id.layer].slot_of[id.index]; }

  void rank(int layer, std::span<const float> worth);
  /// Begins a batch. Its experts cannot be evicted until they are taken or the next batch begins.
  void open_batch(std::span<const expert_id> batch);
  void expect_predictions(int layer) { predicted_layer_ = layer; }

  enum class urgency {
    prediction,  ///< A prefetch. It leaves a quarter of the transit slots free for submitted experts.
    wanted,      ///< A submitted expert. It evicts no prefetched expert from transit that is still due.
    awaited,     ///< The caller is blocked on it, so the claim never fails: at worst it allocates a slot.
  };

  /// Assigns a slot to an expert that is not in RAM. Returns null if none is available at this urgency.
  ram_slot* claim(expert_id id, read_purpose why, urgency how);
  void vacate(ram_slot& slot);
  expert_lease lease(ram_slot& slot, read_purpose why);

 private:
  struct pinned_pages {
    page_buffer pages;
    /// Declared after `pages`, so they are unpinned before they are freed.
    std::shared_ptr<std::byte> pinned{};
  };

  /// A group of one layer's slots that is allocated, loaded and pinned as a unit.
  struct block {
    pinned_pages memory;
    std::span<ram_slot> slots;
  };

  struct layer_state {
    std::vector<ram_slot> slots{};
    std::vector<ram_slot*> slot_of{};
    std::vector<float> worth{};
    std::uint64_t arrivals = 0, decode_uses = 0;
  };

  void lay_out(const storage_context& context);
  void add_block(int layer, int first_slot, std::span<int> experts);
  void fill(const storage_context& context);
  static bool pin(const storage_context& context, block& whole);
  bool is_busy(const ram_slot& slot) const;
  ram_slot* own_slot_for(expert_id id, read_purpose why);
  ram_slot* transit_slot_for(urgency how);
  void promote_from_transit(ram_slot& passing);
  void assign(ram_slot& slot, expert_id id);

  const expert_catalogue& catalogue_;
  tier_rule rule_;
  bool complete_;
  std::vector<layer_state> layers_;
  /// Ordered as every layer's block of highest worth, then every layer's second, and so on. Blocks are pinned
  /// in this order, so if pinned RAM runs out, each layer still has its most used experts pinned.
  std::vector<block> blocks_;
  std::vector<pinned_pages> transit_memory_;
  std::deque<ram_slot> transit_;
  std::uint64_t transit_arrivals_ = 0;
  std::uint64_t batch_ = 1;
  int batch_layer_ = -1, predicted_layer_ = -1;
};

}  // namespace strata::detail
