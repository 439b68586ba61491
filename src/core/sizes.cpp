#include "strata/core/sizes.hpp"

#include <fmt/core.h>

namespace strata::detail {

std::string format_bytes(std::uint64_t bytes) {
  const auto in = [&](std::uint64_t unit) { return static_cast<double>(bytes) / static_cast<double>(unit); };
  if (bytes >= gib) return fmt::format("{:.1f} GiB", in(gib));
  if (bytes >= mib) return fmt::format("{:.0f} MiB", in(mib));
  if (bytes >= kib) return fmt::format("{:.0f} KiB", in(kib));
  return fmt::format("{} B", bytes);
}

}  // namespace strata::detail
