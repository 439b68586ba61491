#define STRATA_SIMD avx512_vbmi
#include "cpu/kernels/simd/kernel_set.hpp"

namespace strata::detail::cpu::avx512_vbmi {

extern constinit const kernel_set kernels = kernels_for(instruction_set::avx512, "avx512-vbmi");

}  // namespace strata::detail::cpu::avx512_vbmi
