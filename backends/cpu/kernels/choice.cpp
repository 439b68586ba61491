// Runtime dispatch: chooses among the kernel sets by the features of this CPU.

#include <array>

#include "cpu/kernels/kernels.hpp"

namespace strata::detail::cpu {

// clang-format off
namespace scalar { extern const kernel_set kernels; }
namespace avx { extern const kernel_set kernels; }
namespace avx2 { extern const kernel_set kernels; }
namespace avx2_vnni { extern const kernel_set kernels; }
namespace avx512 { extern const kernel_set kernels; }
namespace avx512_vnni { extern const kernel_set kernels; }
namespace avx512_vbmi { extern const kernel_set kernels; }
// clang-format on

namespace {

struct candidate {
  const kernel_set* kernels;
  bool runs;  ///< This CPU has the features that backends/CMakeLists.txt compiles these kernels for.
  bool is_faster = true;
};

/// Returns every kernel set, ordered from the slowest to the fastest.
auto candidates() {
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512vl");
  const bool has_avx512_vnni = has_avx512 && __builtin_cpu_supports("avx512vnni");
  // AVX512-FP16 identifies Sapphire Rapids and later. The VBMI kernels only replace gathers with shuffles,
  // and these CPUs have fast gathers, so VBMI is no gain there.
  const bool is_recent_xeon = __builtin_cpu_supports("avx512fp16") != 0;
  return std::to_array<candidate>({
      {&scalar::kernels, true},
      {&avx::kernels, __builtin_cpu_supports("avx") != 0},
      {&avx2::kernels, has_avx2},
      {&avx2_vnni::kernels, has_avx2 && __builtin_cpu_supports("avxvnni")},
      {&avx512::kernels, has_avx512},
      {&avx512_vnni::kernels, has_avx512_vnni},
      {&avx512_vbmi::kernels, has_avx512_vnni && __builtin_cpu_supports("avx512vbmi"), !is_recent_xeon},
  });
}

}  // namespace

const kernel_set& best_kernels(instruction_set cap) {
  const kernel_set* best = &scalar::kernels;
  for (const auto& [kernels, runs, is_faster] : candidates())
    if (runs && is_faster && kernels->isa <= cap) best = kernels;
  return *best;
}

const kernel_set* kernels_named(std::string_view name) {
  for (const candidate& each : candidates())
    if (each.runs && each.kernels->name == name) return each.kernels;
  return nullptr;
}

}  // namespace strata::detail::cpu
