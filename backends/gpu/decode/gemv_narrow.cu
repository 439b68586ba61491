#include "gpu/decode/gemv_kernel.hpp"

namespace strata::detail::gpu::decode {

template void launch_gemvs<narrow_batch>(const stream&, dim3, int, std::size_t, const gemv_plan&);

}  // namespace strata::detail::gpu::decode
