#include <map>

#include "driver/check.hpp"
#include "gpu/stream.hpp"

namespace strata::detail::gpu {
namespace {

/// Allows a kernel all the shared memory that the GPU has. Returns whether the kernel was compiled for
/// compute capability 9.0 or later. Only there does `await_inputs` wait, so only such a kernel may start
/// before the previous one ends (programmatic dependent launch).
bool prepare(const stream& on, const void* kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  const auto dynamic_bytes = static_cast<int>(on.max_shared_bytes - attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic_bytes),
        "give a kernel its shared memory");
  return attributes.ptxVersion >= 90;
}

bool may_start_early(const stream& on, const void* kernel) {
  thread_local std::map<std::pair<int, const void*>, bool> prepared;
  const std::pair key{selected_device(), kernel};
  auto found = prepared.find(key);
  if (found == prepared.end()) found = prepared.emplace(key, prepare(on, kernel)).first;
  return found->second && on.overlaps_launches;
}

}  // namespace

void launch_kernel(const stream& on, const void* kernel, dim3 grid, dim3 block, std::size_t shared_bytes,
                   void** arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = grid,
                                  .blockDim = block,
                                  .dynamicSmemBytes = shared_bytes,
                                  .stream = static_cast<cudaStream_t>(on.handle),
                                  .attrs = &early,
                                  .numAttrs = may_start_early(on, kernel) ? 1U : 0U};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launch a kernel");
}

}  // namespace strata::detail::gpu
