#pragma once

#include "strata/options.hpp"
#include "strata/storage/ram_tier.hpp"

namespace strata::storage {

/// Storage policy that loads the experts into pinned RAM at the start and keeps them there. If they do not
/// all fit, it holds the most used of those that the device does not keep in VRAM for the long term
/// (`kept_by_device`), and reads any other from disk each time it is needed.
class resident : public detail::ram_tier {
 public:
  static constexpr storage_kind kind = storage_kind::resident;

  explicit resident(const storage_context& context) : ram_tier(context, detail::tier_rule::fixed) {}
};

}  // namespace strata::storage
