#pragma once

#include "strata/core/ids.hpp"
#include "strata/moe/eviction.hpp"
#include "strata/moe/expert_usage.hpp"
#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// Which expert lies in which slot of the fast tier. It keeps the books and moves no bytes.
///
/// A slot keeps its layer. The layers' slots alternate in memory, so lending a range to a prompt or to the
/// KV pages takes from all of them alike. An expert is claimed, then copied, then published; the device sees
/// the table as it stood when a step began.
///
/// When RAM is short some slots are the core, whose experts need no copy there. They change only through
/// `claim_core`, and do not count as usable or empty.
class expert_cache {
 public:
  /// The room that so many slots take, and how many fit in so much.
  static std::size_t bytes_for(const expert_catalogue& catalogue, int slots);
  static int slots_within(const expert_catalogue& catalogue, std::size_t bytes);

  /// `table` has an entry for each expert of each layer, all null.
  expert_cache(const expert_catalogue& catalogue, int slots, std::byte* base, const std::byte** table,
               const any_eviction_policy& eviction = {});

  bool has_slots() const { return has_slots_; }
  /// Null unless published.
  const std::byte* find(expert_id id) const { return moe_layers_[id.layer].table[id.index]; }
  /// Published before the step began.
  bool is_visible(expert_id id) const { return find(id) && slot_holding(id).step != step_; }
  void begin_step() { ++step_; }
  /// Claimed or published.
  bool holds(expert_id id) const { return moe_layers_[id.layer].slot_of[id.index] >= 0; }
  /// Of an expert that it holds.
  std::byte* slot_of(expert_id id) const { return slot_holding(id).address; }

  int usable_slots(int moe_layer) const { return moe_layers_[moe_layer].usable; }
  int empty_slots(int moe_layer) const { return static_cast<int>(moe_layers_[moe_layer].empty.size()); }
  /// Tells the layer's usage statistics and its eviction policy what the router has selected.
  void observe(const routed_tokens& tokens);
  /// The eviction score of each of a layer's experts. The lowest is evicted first.
  std::span<const float> scores(int moe_layer) const { return moe_layers_[moe_layer].scores(); }
  const expert_usage& usage(int moe_layer) const { return moe_layers_[moe_layer].usage; }
  expert_usage& usage(int moe_layer) { return moe_layers_[moe_layer].usage; }

  /// Gives `id` an empty slot of its layer, or else the coldest, sparing the experts that `in_use` picks.
  /// Null if there is none.
  std::byte* claim(expert_id id, std::span<const std::int32_t> in_use = {});
  void publish(expert_id id);

  /// Empties the layer's coldest slots until `count` are empty, sparing the experts that `in_use` picks.
  void keep_empty(int moe_layer, int count, std::span<const std::int32_t> in_use);
  /// The lowest score among the experts that the layer could evict. Zero if there are none.
  float lowest_score(int moe_layer) const;
  /// The score above which an expert is worth copying in before any token has asked for it.
  float admission_score(int moe_layer) const;

  /// Makes a core of up to `count` slots in each of the first `moe_layers`, from `begin` on. All must be
  /// empty.
  void set_core(const std::byte* begin, int count, int moe_layers);
  int core_slots(int moe_layer) const { return static_cast<int>(moe_layers_[moe_layer].core.size()); }
  bool in_core(expert_id id) const { return holds(id) && slot_holding(id).is_core; }
  /// The frequency above which an expert deserves a place in the core: negative if there is a free one.
  float core_admission(int moe_layer) const;
  /// Gives `id` a free slot of the core, or else that of its rarest expert, in place of any that it has.
  std::byte* claim_core(expert_id id);

  /// What storage should go by: see `kept_by_device`.
  std::vector<float> worth_in_ram(int moe_layer) const;

  /// Gives up the slots that reach outside [begin, end), and takes back those inside. No claim may be open.
  void confine(const std::byte* begin, const std::byte* end);
  /// Empties the slot of `id`, if it has one. No claim may be open.
  void forget(expert_id id);
  /// Forgets every expert, for when a step was abandoned in mid-copy.
  void clear();

 private:
  struct slot {
    std::byte* address;
    int expert = -1;
    bool is_core = false;
    std::uint64_t step = 0;  ///< In which it was published.
  };

  struct layer_slots {
    std::size_t slot_bytes;
    const std::byte** table;
    expert_usage usage;
    std::vector<int> slot_of;
    std::vector<slot> slots;
    std::vector<int> empty{};  ///< The slots that hold nothing and are not lent.
    std::vector<int> core{};   ///< Those of the core that are not lent.
    int usable = 0;
    any_eviction_policy policy{};  ///< If it is empty, `usage` gives the scores.
    std::vector<float> policy_scores{};

    std::span<const float> scores() const { return policy ? policy_scores : usage.scores(); }
    void run_policy(const routed_tokens& tokens);

    void evict(int index);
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

/// A cache counts its layers from zero. For one that starts at the model's MoE layer `first`, this wraps
/// `policy` so that it is told the model's numbers.
any_eviction_policy with_first_layer(any_eviction_policy policy, int first);

}  // namespace strata::detail
