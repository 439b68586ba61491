#pragma once

#include "strata/core/ids.hpp"
#include "strata/moe/eviction.hpp"
#include "strata/moe/expert_usage.hpp"
#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// The expert cache in VRAM. It only tracks which expert is in which slot; the caller does the copies.
///
/// Each slot belongs to one layer. The layers' slots are interleaved in memory, so when a prefill's buffers
/// or the growing KV cache borrow an address range of this VRAM, they take equally from all layers. To cache
/// an expert, the caller claims a slot, copies the weights, then publishes the expert, which enters its
/// address in the residency table. The GPU works from a copy of that table made when the step began.
///
/// When RAM is short, some slots form the core, whose experts need no copy in RAM. Core slots change only
/// through `claim_core`, and do not count as usable or empty.
class expert_cache {
 public:
  /// The bytes that `slots` slots take, and the number of slots that fit in `bytes`.
  static std::size_t bytes_for(const expert_catalogue& catalogue, int slots);
  static int slots_within(const expert_catalogue& catalogue, std::size_t bytes);

  /// The slots start at `base`. `table` is the residency table, in which the cache keeps each expert's
  /// address in VRAM. It has an entry for each expert of each layer, all null at first.
  expert_cache(const expert_catalogue& catalogue, int slots, std::byte* base, const std::byte** table,
               const any_eviction_policy& eviction = {});

  bool has_slots() const { return has_slots_; }
  /// The expert's address in VRAM, or null if it has no slot or its copy is not yet complete (see `publish`).
  const std::byte* find(expert_id id) const { return moe_layers_[id.layer].table[id.index]; }
  /// Whether the expert was cached before this decode step began. The GPU copies the table of addresses at
  /// that moment, so it sees any later arrival as a miss.
  bool is_visible(expert_id id) const { return find(id) && slot_holding(id).step != step_; }
  void begin_step() { ++step_; }
  /// Whether the expert has a slot, even if its copy is still in flight.
  bool holds(expert_id id) const { return moe_layers_[id.layer].slot_of[id.index] >= 0; }
  /// The address of the expert's slot. Requires `holds(id)`.
  std::byte* slot_of(expert_id id) const { return slot_holding(id).address; }

  int usable_slots(int moe_layer) const { return moe_layers_[moe_layer].usable; }
  int empty_slots(int moe_layer) const { return static_cast<int>(moe_layers_[moe_layer].empty.size()); }
  /// Tells the layer's usage statistics and its eviction policy what the router has selected.
  void observe(const routed_tokens& tokens);
  /// The eviction score of each of a layer's experts. The lowest is evicted first.
  std::span<const float> scores(int moe_layer) const { return moe_layers_[moe_layer].scores(); }
  const expert_usage& usage(int moe_layer) const { return moe_layers_[moe_layer].usage; }
  expert_usage& usage(int moe_layer) { return moe_layers_[moe_layer].usage; }

  /// Reserves an empty slot of its layer for `id`. If none is empty, it evicts the expert with the lowest
  /// score that is neither in `in_use` nor still being copied. Returns the slot's address, or null if nothing
  /// can be evicted.
  std::byte* claim(expert_id id, std::span<const std::int32_t> in_use = {});
  /// Marks a claimed expert's weights as copied, which enters its address in the residency table.
  void publish(expert_id id);

  /// Evicts the layer's lowest-scoring experts, except those in `in_use`, until `count` slots are empty.
  void keep_empty(int moe_layer, int count, std::span<const std::int32_t> in_use);
  /// The lowest score among the experts that the layer could evict. Zero if there are none.
  float lowest_score(int moe_layer) const;
  /// The score above which an expert is worth copying in before any token has asked for it: 1.2 times
  /// `lowest_score`.
  float admission_score(int moe_layer) const;

  /// Turns up to `count` slots of each of the first `moe_layers` layers into core slots, whose experts stay
  /// long and need no copy in RAM, taking those at or after the address `begin`. The cache must be empty.
  void set_core(const std::byte* begin, int count, int moe_layers);
  int core_slots(int moe_layer) const { return static_cast<int>(moe_layers_[moe_layer].core.size()); }
  bool in_core(expert_id id) const { return holds(id) && slot_holding(id).is_core; }
  /// The frequency (selections per token) above which an expert should enter the core, the slots whose
  /// experts need no copy in RAM. It is negative if a core slot is free, and infinite if none can be
  /// replaced.
  float core_admission(int moe_layer) const;
  /// Reserves a free core slot for `id`, or else that of the least frequent core expert. If `id` already has
  /// an ordinary slot, that slot is emptied.
  std::byte* claim_core(expert_id id);

  /// Each expert's priority for staying in RAM, for the storage policy. Those in core slots need no copy in
  /// RAM, and get `kept_by_device`.
  std::vector<float> worth_in_ram(int moe_layer) const;

  /// Restricts the cache to the addresses [begin, end). Slots that reach outside are emptied, so that KV
  /// pages or a prefill can borrow their VRAM, and such slots inside become usable again. No copy into a slot
  /// may be in flight.
  void confine(const std::byte* begin, const std::byte* end);
  /// Empties the slot of `id`, if it has one. No copy into a slot may be in flight.
  void forget(expert_id id);
  /// Empties every slot. Used after a step was abandoned with copies in flight.
  void clear();

 private:
  struct slot {
    std::byte* address;
    int expert = -1;
    bool is_core = false;
    std::uint64_t step = 0;  ///< The decode step in which the expert's copy was marked complete.
  };

  struct layer_slots {
    std::size_t slot_bytes;
    const std::byte** table;
    expert_usage usage;
    std::vector<int> slot_of;
    std::vector<slot> slots;
    /// Indices of the slots that hold nothing, and whose VRAM is not borrowed (see `confine`).
    std::vector<int> empty{};
    /// Indices of the core slots (whose experts need no copy in RAM) whose VRAM is not borrowed.
    std::vector<int> core{};
    int usable = 0;
    /// The user's eviction policy. If empty, `usage` supplies the scores.
    any_eviction_policy policy{};
    std::vector<float> policy_scores{};

    std::span<const float> scores() const { return policy ? policy_scores : usage.scores(); }
    void run_policy(const routed_tokens& tokens);

    void evict(int index);
    /// The index of the slot to evict next, or -1 if there is none. `core_victim` does the same among the
    /// core slots (those with no copy in RAM), by long-run frequency.
    int victim(std::span<const std::int32_t> in_use) const;
    int core_victim() const;
    std::byte* assign(int index, int expert);
  };

  const slot& slot_holding(expert_id id) const {
    return moe_layers_[id.layer].slots[moe_layers_[id.layer].slot_of[id.index]];
  }

  std::vector<layer_slots> moe_layers_;
  bool has_slots_;
  std::uint64_t step_ = 0;
};

/// On a layer split, each GPU's cache numbers its layers from zero. For a GPU whose layers start at the
/// model's MoE layer `first`, this wraps `policy` so that it is told the model's layer numbers.
any_eviction_policy with_first_layer(any_eviction_policy policy, int first);

}  // namespace strata::detail
