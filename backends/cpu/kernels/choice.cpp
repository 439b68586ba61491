#include "cpu/kernels/kernels.hpp"

namespace strata::detail::cpu {

// clang-format off
namespace scalar { extern const kernel_set kernels; }
namespace avx { extern const kernel_set kernels; }
namespace avx2 { extern const kernel_set kernels; }
namespace avx512 { extern const kernel_set kernels; }
namespace avx512_vnni { extern const kernel_set kernels; }
// clang-format on

namespace {

/// The best kernels that this processor runs and that `wanted` accepts, or null. Each set needs what the one
/// before it does, and the features that backends/CMakeLists.txt compiles it for.
template <class Filter>
const kernel_set* best_of(Filter wanted) {
  const struct {
    const kernel_set* kernels;
    bool runs;
  } ladder[] = {
      {&scalar::kernels, true},
#ifndef STRATA_ONLY_AVX2
      {&avx::kernels, __builtin_cpu_supports("avx") != 0},
#endif
      {&avx2::kernels,
       __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c")},
#ifndef STRATA_ONLY_AVX2
      {&avx512::kernels, __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                             __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")},
      {&avx512_vnni::kernels, __builtin_cpu_supports("avx512vnni") != 0},
#endif
  };
  const kernel_set* best = nullptr;
  for (const auto& [kernels, runs] : ladder) {
    if (!runs) break;
    if (wanted(*kernels)) best = kernels;
  }
  return best;
}

}  // namespace

const kernel_set& best_kernels(instruction_set cap) {
  return *best_of([&](const kernel_set& kernels) { return kernels.isa <= cap; });
}

const kernel_set* kernels_named(std::string_view name) {
  return best_of([&](const kernel_set& kernels) { return kernels.name == name; });
}

}  // namespace strata::detail::cpu
