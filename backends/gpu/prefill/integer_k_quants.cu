#include "gpu/prefill/integer_kernel.hpp"

namespace strata::detail::gpu::prefill {

template void multiply_as<formats::q2_k>(const stream&, const integer_gemm&);
template void multiply_as<formats::q3_k>(const stream&, const integer_gemm&);
template void multiply_as<formats::q4_k>(const stream&, const integer_gemm&);
template void multiply_as<formats::q5_k>(const stream&, const integer_gemm&);
template void multiply_as<formats::q6_k>(const stream&, const integer_gemm&);

}  // namespace strata::detail::gpu::prefill
