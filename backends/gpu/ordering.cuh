#pragma once

// Maps floats to unsigned integers of the same order (ordinals), whose maximum a warp can find in one
// instruction, and builds sort keys for top-k from them.

#include "device.hpp"

namespace strata::detail::gpu {

/// Turns a NaN into minus infinity, so that even the garbage of an aborted step selects a valid index.
STRATA_DEVICE float comparable(float value) { return fmaxf(value, -INFINITY); }

/// The result is never zero, and is the same for +0 and -0.
STRATA_DEVICE std::uint32_t ordinal_of(float value) {
  const auto bits = bits_as<std::uint32_t>(comparable(value) + 0.0F);
  return bits >> 31 ? ~bits : bits | 0x80000000U;
}

STRATA_DEVICE float value_of_ordinal(std::uint32_t ordinal) {
  return bits_as<float>(ordinal >> 31 ? ordinal & 0x7FFFFFFFU : ~ordinal);
}

/// A key that is greater for a greater value and, among equal values, for a lower index. It is never zero, so
/// zero can stand for no entry.
STRATA_DEVICE std::uint64_t sort_key_of(float value, int index) {
  return std::uint64_t{ordinal_of(value)} << 32 | ~static_cast<std::uint32_t>(index);
}

STRATA_DEVICE float value_of_key(std::uint64_t key) {
  return value_of_ordinal(static_cast<std::uint32_t>(key >> 32));
}

STRATA_DEVICE int index_of_key(std::uint64_t key) {
  return static_cast<int>(~static_cast<std::uint32_t>(key));
}

STRATA_DEVICE std::uint64_t warp_best_key(std::uint64_t key) {
  const auto high = static_cast<std::uint32_t>(key >> 32);
  const std::uint32_t best = warp_max(high);
  return std::uint64_t{best} << 32 | warp_max(high == best ? static_cast<std::uint32_t>(key) : 0U);
}

}  // namespace strata::detail::gpu
