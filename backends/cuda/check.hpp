#pragma once

#include <cuda_runtime.h>

#include <string_view>

namespace strata::detail::gpu {

/// Throws `error` unless `status` is success. `job` completes "CUDA could not ...".
void check(cudaError_t status, std::string_view job);

/// The device that this thread selected last.
int selected_device();

}  // namespace strata::detail::gpu
