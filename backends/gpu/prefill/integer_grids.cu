#include "gpu/prefill/integer_kernel.hpp"

namespace strata::detail::gpu::prefill {

template void multiply_as<formats::iq1_s>(const stream&, const integer_gemm&);
template void multiply_as<formats::iq1_m>(const stream&, const integer_gemm&);
template void multiply_as<formats::iq2_xxs>(const stream&, const integer_gemm&);
template void multiply_as<formats::iq2_xs>(const stream&, const integer_gemm&);
template void multiply_as<formats::iq2_s>(const stream&, const integer_gemm&);
template void multiply_as<formats::iq3_xxs>(const stream&, const integer_gemm&);
template void multiply_as<formats::iq3_s>(const stream&, const integer_gemm&);

}  // namespace strata::detail::gpu::prefill
