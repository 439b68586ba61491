#include "gpu/prompt/integer_kernel.hpp"

namespace strata::detail::gpu::prompt {

template void multiply_as<formats::q2_k>(const stream&, const integer_product&);
template void multiply_as<formats::q3_k>(const stream&, const integer_product&);
template void multiply_as<formats::q4_k>(const stream&, const integer_product&);
template void multiply_as<formats::q5_k>(const stream&, const integer_product&);
template void multiply_as<formats::q6_k>(const stream&, const integer_product&);

}  // namespace strata::detail::gpu::prompt
