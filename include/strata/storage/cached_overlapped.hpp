#pragma once

#include "strata/options.hpp"
#include "strata/storage/ram_tier.hpp"

namespace strata::storage {

/// Fills its RAM as `unbuffered` does, and then reads through the system's cache, which so makes use of the
/// RAM that lies outside the budget.
class cached_overlapped : public detail::ram_tier {
 public:
  static constexpr storage_kind kind = storage_kind::cached_overlapped;

  explicit cached_overlapped(const storage_context& context)
      : ram_tier(context, detail::tier_rule::adaptive) {
    read_through_cache(context);
  }
};

}  // namespace strata::storage
