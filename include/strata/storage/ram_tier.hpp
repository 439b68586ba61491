#pragma once

#include "strata/storage/concept.hpp"

namespace strata::detail {

/// Which experts may lose their place in RAM to one that is being read.
enum class tier_rule {
  fixed,     ///< Only those that the device has come to keep.
  adaptive,  ///< For decode, the least worthy. For a prompt, a clearly less worthy one that decode has not
             ///< used lately.
};

/// Experts in RAM of our own, packed and pinned as far as the driver allows, and filled with the worthiest by
/// direct reads. Each layer has its share of the budget; any other expert passes through a transit slot. It
/// is a whole storage policy.
class ram_tier {
 public:
  /// The RAM that it takes beyond its budget, unless that holds every expert.
  static std::uint64_t overhead_bytes(const expert_catalogue& catalogue, int transit_slots);

  ram_tier(const storage_context& context, tier_rule rule);
  ram_tier(const ram_tier&) = delete;
  ram_tier& operator=(const ram_tier&) = delete;
  ~ram_tier();

  void submit(std::span<const expert_id> batch, read_purpose why);
  bool ready(expert_id id);
  expert_lease take(expert_id id, read_purpose why);

  void anticipate(std::span<const expert_id> predictions, read_purpose why);
  void rank(int layer, std::span<const float> worth);
  bool is_pinned(expert_id id) const;
  bool poll();
  std::uint64_t count_drive_bytes();

  /// Whether the expert is in RAM, being read, or submitted.
  bool expects(expert_id id) const;

 protected:
  /// From now on reads through the system's cache, if that gives the same bytes. If not, it warns.
  void read_through_cache(const storage_context& context);

 private:
  class traffic;
  std::unique_ptr<traffic> traffic_;
};

}  // namespace strata::detail
