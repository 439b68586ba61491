#pragma once

#include <cstdint>
#include <string>

namespace strata::detail {

inline constexpr std::uint64_t kib = 1024;
inline constexpr std::uint64_t mib = 1024 * kib;
inline constexpr std::uint64_t gib = 1024 * mib;

constexpr std::uint64_t left_of(std::uint64_t all, std::uint64_t taken) {
  return all > taken ? all - taken : 0;
}

/// "1.5 GiB", "700 MiB", "12 B".
std::string format_bytes(std::uint64_t bytes);

}  // namespace strata::detail
