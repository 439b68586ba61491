#define STRATA_SIMD avx512_vnni
#include "cpu/kernels/simd/kernel_set.hpp"

namespace strata::detail::cpu::avx512_vnni {

extern constinit const kernel_set kernels = kernels_for(instruction_set::avx512, "avx512-vnni");

}  // namespace strata::detail::cpu::avx512_vnni
