#pragma once

// CUDA's byte permutations, built on AMD's `v_perm_b32`, whose selector has a byte for each result byte where
// CUDA's has a nibble. The including file must first define `permute(high, low, choices)`, so that a test can
// supply its own.

#include <cstdint>

namespace strata::detail::gpu::amd {

/// Expands the lowest four nibbles to bytes: byte i of the result is nibble i.
STRATA_DEVICE std::uint32_t spread(std::uint32_t nibbles) {
  const std::uint32_t pairs = (nibbles & 0xFFU) | (nibbles & 0xFF00U) << 8;
  return (pairs | pairs << 4) & 0x0F0F0F0FU;
}

STRATA_DEVICE std::uint32_t select_bits(std::uint32_t mask, std::uint32_t set, std::uint32_t clear) {
  return (set & mask) | (clear & ~mask);
}

STRATA_DEVICE std::uint32_t byte_perm(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  return permute(high, low, spread(selector & 0x7777U));
}

STRATA_DEVICE std::uint32_t byte_or_sign_perm(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  const auto fill_where = [](std::uint32_t lowest_bits) { return (lowest_bits & 0x01010101U) * 0xFFU; };
  const std::uint32_t chosen = amd::byte_perm(low, high, selector);
  return amd::select_bits(fill_where(spread(selector) >> 3), fill_where(chosen >> 7), chosen);
}

}  // namespace strata::detail::gpu::amd
