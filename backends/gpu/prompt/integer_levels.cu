#include "gpu/prompt/integer_kernel.hpp"

namespace strata::detail::gpu::prompt {

template void multiply_as<formats::iq4_nl>(const stream&, const integer_product&);
template void multiply_as<formats::iq4_xs>(const stream&, const integer_product&);
template void multiply_as<formats::mxfp4>(const stream&, const integer_product&);

}  // namespace strata::detail::gpu::prompt
