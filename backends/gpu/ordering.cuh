#pragma once

// Floats as unsigned integers of the same order, which a warp can compare in one instruction.

#include "device.hpp"

namespace strata::detail::gpu {

/// A NaN counts as minus infinity, so that even void results select something valid.
STRATA_DEVICE float comparable(float value) { return fmaxf(value, -INFINITY); }

/// Never zero. Both zeros have the same ordinal.
STRATA_DEVICE std::uint32_t ordinal_of(float value) {
  const auto bits = bits_as<std::uint32_t>(comparable(value) + 0.0F);
  return bits >> 31 ? ~bits : bits | 0x80000000U;
}

STRATA_DEVICE float value_of_ordinal(std::uint32_t ordinal) {
  return bits_as<float>(ordinal >> 31 ? ordinal & 0x7FFFFFFFU : ~ordinal);
}

/// Orders by value, then puts the lower index first. Never zero.
STRATA_DEVICE std::uint64_t standing_of(float value, int index) {
  return std::uint64_t{ordinal_of(value)} << 32 | ~static_cast<std::uint32_t>(index);
}

STRATA_DEVICE float value_of_standing(std::uint64_t standing) {
  return value_of_ordinal(static_cast<std::uint32_t>(standing >> 32));
}

STRATA_DEVICE int index_of_standing(std::uint64_t standing) {
  return static_cast<int>(~static_cast<std::uint32_t>(standing));
}

STRATA_DEVICE std::uint64_t warp_best_standing(std::uint64_t standing) {
  const auto high = static_cast<std::uint32_t>(standing >> 32);
  const std::uint32_t best = warp_max(high);
  return std::uint64_t{best} << 32 | warp_max(high == best ? static_cast<std::uint32_t>(standing) : 0U);
}

}  // namespace strata::detail::gpu
