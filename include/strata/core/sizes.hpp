#pragma once

// Byte counts: units, arithmetic that cannot overflow, and formatting.

#include <cstdint>
#include <string>

namespace strata::detail {

inline constexpr std::uint64_t kib = 1024;
inline constexpr std::uint64_t mib = 1024 * kib;
inline constexpr std::uint64_t gib = 1024 * mib;

/// Arithmetic for sizes that come from a file or a request. A result that would overflow is UINT64_MAX, so
/// the caller only has to compare it with its own limit.
constexpr std::uint64_t saturating_sum(std::uint64_t left, std::uint64_t right) {
  return left > UINT64_MAX - right ? UINT64_MAX : left + right;
}
constexpr std::uint64_t saturating_product(std::uint64_t left, std::uint64_t right) {
  return right != 0 && left > UINT64_MAX / right ? UINT64_MAX : left * right;
}

/// Saturating subtraction: what remains of `all` after `taken`, or zero if `taken` is larger.
constexpr std::uint64_t left_of(std::uint64_t all, std::uint64_t taken) {
  return all > taken ? all - taken : 0;
}

/// Formats a size for a message: "1.5 GiB", "700 MiB", "12 B".
std::string format_bytes(std::uint64_t bytes);

}  // namespace strata::detail
