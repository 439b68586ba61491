#pragma once

// Error checking, and the current device, for code that calls the CUDA or HIP runtime.

#include <string_view>

#include "api.hpp"
#include "gpu/card_choice.hpp"

namespace strata::detail::gpu {

/// Throws `error` unless `status` is success. `job` completes "CUDA could not ...".
void check(cudaError_t status, std::string_view job);

/// The device that this thread selected last.
int selected_device();

}  // namespace strata::detail::gpu
