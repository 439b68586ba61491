#include "gpu/prefill/integer_kernel.hpp"

namespace strata::detail::gpu::prefill {

template void multiply_as<formats::q2_0>(const stream&, const integer_gemm&);
template void multiply_as<formats::q4_0>(const stream&, const integer_gemm&);
template void multiply_as<formats::q4_1>(const stream&, const integer_gemm&);
template void multiply_as<formats::q5_0>(const stream&, const integer_gemm&);
template void multiply_as<formats::q5_1>(const stream&, const integer_gemm&);
template void multiply_as<formats::q8_0>(const stream&, const integer_gemm&);

}  // namespace strata::detail::gpu::prefill
