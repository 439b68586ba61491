#pragma once

#include <deque>
#include <string>

#include "strata/os/pages.hpp"
#include "strata/storage/ram_tier.hpp"

namespace strata::detail {

/// Room in RAM for one packed expert.
struct ram_slot {
  std::byte* host = nullptr;
  const std::byte* device = nullptr;  ///< Null unless pinned.
  expert_id expert{-1, 0};
  std::shared_ptr<const void> hold{};  ///< Shared with the expert's leases.
  std::size_t missing_bytes = 0;       ///< That are still being read.
  std::string problem{};               ///< Why the read failed.
  std::uint64_t arrival = 0;           ///< Counts the initial_experts of the slot's layer, or of transit.
  std::uint64_t batch = 0;             ///< That waits to take the expert.
  std::uint64_t decode_use = 0;        ///< When decode last took the expert, by its layer's count of such.
  bool taken = false;

  bool is_empty() const { return expert.layer < 0; }
};

/// The memory of a RAM tier, and the owner of which expert lies where. It chooses slots, and after its
/// constructor reads nothing.
class ram_slots {
 public:
  /// Takes the memory, and fills each layer's slots with its worthiest experts.
  ram_slots(const storage_context& context, tier_rule rule);

  /// Every expert has a slot for good.
  bool complete() const { return complete_; }
  ram_slot* find(expert_id id) const { return layers_[id.layer].slot_of[id.index]; }

  void rank(int layer, std::span<const float> worth);
  /// Begins a batch. Its experts keep their slots until they are taken or the next batch begins.
  void open_batch(std::span<const expert_id> batch);
  void expect_predictions(int layer) { predicted_layer_ = layer; }

  enum class urgency {
    prediction,  ///< Leaves some transit slots for what is sure to be wanted.
    wanted,      ///< Puts out nothing that has yet to be taken.
    awaited,     ///< The caller is stuck without it, so it never fails: at worst it takes further memory.
  };

  /// Gives an absent expert a slot, or null.
  ram_slot* claim(expert_id id, read_purpose why, urgency how);
  void vacate(ram_slot& slot);
  expert_lease lease(ram_slot& slot, read_purpose why);

 private:
  struct pinned_pages {
    page_buffer pages;
    std::shared_ptr<std::byte> pinned{};  ///< Goes before the pages do.
  };

  /// Some of one layer's slots, which are read and pinned together.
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
  /// Each layer's worthiest block, then each one's second, and so on. They are pinned in this order, so a
  /// limit on pinned RAM leaves every layer its most wanted experts.
  std::vector<block> blocks_;
  std::vector<pinned_pages> transit_memory_;
  std::deque<ram_slot> transit_;
  std::uint64_t transit_arrivals_ = 0;
  std::uint64_t batch_ = 1;
  int batch_layer_ = -1, predicted_layer_ = -1;
};

}  // namespace strata::detail
