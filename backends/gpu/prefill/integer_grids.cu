#include "gpu/prefill/integer_kernel.hpp"

namespace strata::detail::gpu::prefill {

template void multiply_as<formats::iq1_s>(const stream&, const integer_gemm&, int);
template void multiply_as<formats::iq1_m>(const stream&, const integer_gemm&, int);
template void multiply_as<formats::iq2_xxs>(const stream&, const integer_gemm&, int);
template void multiply_as<formats::iq2_xs>(const stream&, const integer_gemm&, int);
template void multiply_as<formats::iq2_s>(const stream&, const integer_gemm&, int);
template void multiply_as<formats::iq3_xxs>(const stream&, const integer_gemm&, int);
template void multiply_as<formats::iq3_s>(const stream&, const integer_gemm&, int);

}  // namespace strata::detail::gpu::prefill
