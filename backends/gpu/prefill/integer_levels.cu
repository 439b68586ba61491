#include "gpu/prefill/integer_kernel.hpp"

namespace strata::detail::gpu::prefill {

template void multiply_as<formats::iq4_nl>(const stream&, const integer_gemm&);
template void multiply_as<formats::iq4_xs>(const stream&, const integer_gemm&);
template void multiply_as<formats::mxfp4>(const stream&, const integer_gemm&);
template void multiply_as<formats::nvfp4>(const stream&, const integer_gemm&);

}  // namespace strata::detail::gpu::prefill
