#pragma once

#include "strata/options.hpp"
#include "strata/storage/ram_tier.hpp"

namespace strata::storage {

/// Storage policy that caches the experts that decode uses in its own RAM, and reads the others with direct
/// I/O, which bypasses the OS page cache.
class unbuffered : public detail::ram_tier {
 public:
  static constexpr storage_kind kind = storage_kind::unbuffered;

  explicit unbuffered(const storage_context& context) : ram_tier(context, detail::tier_rule::adaptive) {}
};

}  // namespace strata::storage
