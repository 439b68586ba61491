#pragma once

#include <string_view>

#include "api.hpp"

namespace strata::detail::gpu {

/// How every message about a card ends.
inline constexpr std::string_view use_the_cpu = "or pass --device cpu to run without a GPU";

/// Throws `error` unless `status` is success. `job` completes "CUDA could not ...".
void check(cudaError_t status, std::string_view job);

/// Throws `error` unless the runtime finds a card of that number.
void require_card(int device);

/// The device that this thread selected last.
int selected_device();

}  // namespace strata::detail::gpu
