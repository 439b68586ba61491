#include "gpu/decode/product_kernel.hpp"

namespace strata::detail::gpu::decode {

template void launch_products<wide_batch>(const stream&, int, std::size_t, const product_plan&);

}  // namespace strata::detail::gpu::decode
