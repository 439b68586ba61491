#pragma once

// The expert cache in RAM on which the `resident`, `unbuffered` and `cached_overlapped` policies are built.

#include "strata/storage/concept.hpp"

namespace strata::detail {

/// Which experts may lose their RAM slot to an expert that is being read. Only experts of the same layer
/// compete. An expert is never evicted while it is in use: leased, being read, or asked for by the latest
/// `submit` and not yet leased. `ram_slots::own_slot_for` (src/storage/ram_slots.cpp) applies the rule.
enum class tier_rule {
  fixed,  ///< Only experts that are marked `kept_by_device`, and so need no copy in RAM, are evicted.
  /// Also, a read for decode evicts the layer's expert with the lowest worth (its score for staying in RAM).
  /// A read for prefill evicts only one of clearly lower worth that decode has not used recently. Both spare
  /// the newest arrivals, up to 1/32 of the layer's slots.
  adaptive,
};

/// A complete storage policy that caches experts in its own RAM, pinned as far as the driver allows. At the
/// start it loads the experts with the highest `storage_context::worth`, using direct I/O. Each MoE layer
/// gets its share of the budget. An expert that gets no slot there is read into a transit slot, which is a
/// temporary buffer.
class ram_tier {
 public:
  /// The RAM needed on top of the budget for the transit slots, which hold experts that are read but not
  /// kept, and for direct I/O's aligned buffer. None is needed if the budget holds every expert.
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

  /// Whether the expert is in RAM, is being read, or is submitted and waiting to be read.
  bool expects(expert_id id) const;

 protected:
  /// Switches later reads from direct I/O to the OS page cache, if both return the same bytes for a few
  /// sample experts. Otherwise it warns and keeps direct I/O.
  void read_through_cache(const storage_context& context);

 private:
  class traffic;
  std::unique_ptr<traffic> traffic_;
};

}  // namespace strata::detail
