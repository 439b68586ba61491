#pragma once

#include "strata/options.hpp"
#include "strata/storage/ram_tier.hpp"

namespace strata::storage {

/// Storage policy that caches experts in its own RAM and fills that by direct I/O, as `unbuffered` does, but
/// makes all later reads through the OS page cache. RAM outside the budget thereby serves as a second cache
/// level.
class cached_overlapped : public detail::ram_tier {
 public:
  static constexpr storage_kind kind = storage_kind::cached_overlapped;

  explicit cached_overlapped(const storage_context& context)
      : ram_tier(context, detail::tier_rule::adaptive) {
    read_through_cache(context);
  }
};

}  // namespace strata::storage
