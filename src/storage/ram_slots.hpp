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
  /// Shared with each `expert_lease` on this slot, so its use count shows whether the bytes are in use.
  std::shared_ptr<const void> hold{};
  std::size_t missing_bytes = 0;  ///< Bytes that are still being read.
  std::string problem{};          ///< The error message if the read failed.
  /// Sequence number of the slot's last fill, within its layer or among the transit slots (the temporary
  /// buffers for experts that are not kept).
  std::uint64_t arrival = 0;
  /// Which of the engine's read requests (`submit` calls, counted from the start) asked for this expert, or 0
  /// once the engine has leased it. The latest request's experts cannot be evicted.
  std::uint64_t batch = 0;
  /// When decode last took this expert, on a clock that counts the layer's decode leases (`decode_uses`).
  std::uint64_t decode_use = 0;
  bool taken = false;  ///< Whether the expert has been leased since it was read.

  bool is_empty() const { return expert.layer < 0; }
};

/// Owns the memory of the expert cache in RAM (storage/ram_tier.hpp), tracks which expert is in which slot,
/// and chooses what to evict. It reads from disk only in its constructor; after that the caller does the
/// reads.
class ram_slots {
 public:
  /// Allocates the memory, and loads each layer's slots with its experts of highest `context.worth`.
  ram_slots(const storage_context& context, tier_rule rule);

  /// Whether every expert has a permanent slot, so that nothing is ever evicted or read again.
  bool complete() const { return complete_; }
  ram_slot* find(expert_id id) const { return layers_[id.layer].slot_of[id.index]; }

  void rank(int layer, std::span<const float> worth);
  /// Notes the experts that the engine has just asked to have read (`submit`). Each is safe from eviction
  /// until the engine leases it or makes its next request.
  void open_batch(std::span<const expert_id> batch);
  void expect_predictions(int layer) { predicted_layer_ = layer; }

  enum class urgency {
    /// A prefetch. It leaves a quarter of the transit slots (temporary buffers) free for experts that are
    /// certainly needed.
    prediction,
    /// An expert passed to `submit`. It does not take the transit slot of a prefetched expert that has yet to
    /// be used.
    wanted,
    awaited,  ///< The caller is blocked on it, so the claim never fails: at worst it allocates a slot.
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
  /// The slot of the expert's own layer to reuse for it, by the `tier_rule`. Null if none may be evicted.
  ram_slot* own_slot_for(expert_id id, read_purpose why);
  ram_slot* transit_slot_for(urgency how);
  void promote_from_transit(ram_slot& passing);
  void assign(ram_slot& slot, expert_id id);

  const expert_catalogue& catalogue_;
  tier_rule rule_;
  bool complete_;
  std::vector<layer_state> layers_;
  /// Ordered as every layer's block of most used experts, then every layer's second, and so on. Blocks are
  /// pinned in this order, so if pinned RAM runs out, each layer still has its most used experts pinned.
  std::vector<block> blocks_;
  std::vector<pinned_pages> transit_memory_;
  std::deque<ram_slot> transit_;
  std::uint64_t transit_arrivals_ = 0;
  std::uint64_t batch_ = 1;
  int batch_layer_ = -1, predicted_layer_ = -1;
};

}  // namespace strata::detail
