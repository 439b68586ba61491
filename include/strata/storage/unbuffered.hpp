#pragma once

#include "strata/options.hpp"
#include "strata/storage/ram_tier.hpp"

namespace strata::storage {

/// Keeps the experts that decode uses in RAM of its own, and reads the rest round the system's cache.
class unbuffered : public detail::ram_tier {
 public:
  static constexpr storage_kind kind = storage_kind::unbuffered;

  explicit unbuffered(const storage_context& context) : ram_tier(context, detail::tier_rule::adaptive) {}
};

}  // namespace strata::storage
