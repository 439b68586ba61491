#pragma once

#include <string_view>

namespace strata {

/// The instruction sets that have CPU kernels, from least to most capable. Where the processor supports them,
/// `avx2` and `avx512` also use VNNI, and `avx512` uses VBMI.
enum class instruction_set : int { scalar, avx, avx2, avx512 };

constexpr std::string_view name_of(instruction_set isa) {
  constexpr std::string_view names[] = {"scalar", "avx", "avx2", "avx512"};
  return names[static_cast<int>(isa)];
}

}  // namespace strata
