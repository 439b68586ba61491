#include "driver/check.hpp"
#include "gpu/stream.hpp"

namespace strata::detail::gpu {

void launch_kernel(const stream& on, const void* kernel, dim3 grid, dim3 block, std::size_t shared_bytes,
                   void** arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  check(hipLaunchKernel(kernel, grid, block, arguments, shared_bytes, static_cast<hipStream_t>(on.handle)),
        "launch a kernel");
}

}  // namespace strata::detail::gpu
