#pragma once

#include <string_view>

namespace strata {

/// The CPU kernels, in rising order. `avx512` uses VNNI where the processor has it.
enum class instruction_set : int { scalar, avx, avx2, avx512 };

constexpr std::string_view name_of(instruction_set isa) {
  constexpr std::string_view names[] = {"scalar", "avx", "avx2", "avx512"};
  return names[static_cast<int>(isa)];
}

}  // namespace strata
