#define STRATA_SIMD avx2
#include "cpu/kernels/simd/kernel_set.hpp"

namespace strata::detail::cpu::avx2 {

extern constinit const kernel_set kernels = kernels_for(instruction_set::avx2, "avx2");

}  // namespace strata::detail::cpu::avx2
