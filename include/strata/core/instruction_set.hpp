#pragma once

#include <string_view>

namespace strata {

/// The CPU kernels, in rising order. The last two use VNNI, and `avx512` VBMI, where the processor has them.
enum class instruction_set : int { scalar, avx, avx2, avx512 };

constexpr std::string_view name_of(instruction_set isa) {
  constexpr std::string_view names[] = {"scalar", "avx", "avx2", "avx512"};
  return names[static_cast<int>(isa)];
}

}  // namespace strata
