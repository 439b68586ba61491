#define STRATA_SIMD avx
#include "cpu/kernels/simd/kernel_set.hpp"

namespace strata::detail::cpu::avx {

extern constinit const kernel_set kernels = kernels_for(instruction_set::avx, "avx");

}  // namespace strata::detail::cpu::avx
