#define STRATA_SIMD avx2_vnni
#include "cpu/kernels/simd/kernel_set.hpp"

namespace strata::detail::cpu::avx2_vnni {

extern constinit const kernel_set kernels = kernels_for(instruction_set::avx2, "avx2-vnni");

}  // namespace strata::detail::cpu::avx2_vnni
