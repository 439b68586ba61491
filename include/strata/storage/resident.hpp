#pragma once

#include "strata/options.hpp"
#include "strata/storage/ram_tier.hpp"

namespace strata::storage {

/// Reads the experts into pinned RAM at the start, and keeps them. If they do not all fit, it holds those
/// that the device does not keep, or the hottest of them, and reads any other each time that it is wanted.
class resident : public detail::ram_tier {
 public:
  static constexpr storage_kind kind = storage_kind::resident;

  explicit resident(const storage_context& context) : ram_tier(context, detail::tier_rule::fixed) {}
};

}  // namespace strata::storage
