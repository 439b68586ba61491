#define STRATA_SIMD avx512
#include "cpu/kernels/simd/kernel_set.hpp"

namespace strata::detail::cpu::avx512 {

extern constinit const kernel_set kernels = kernels_for(instruction_set::avx512, "avx512");

}  // namespace strata::detail::cpu::avx512
