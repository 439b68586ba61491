#pragma once

#include "gpu/stream.hpp"

namespace strata::detail::gpu {

/// The operations of one `run_dot4_loop` on each multiprocessor. A `dot4` is eight.
inline constexpr double dot4_loop_operations = 8.0 * (1 << 26);

/// Fills the GPU with independent `dot4` instructions. `out` has room for an int.
void run_dot4_loop(const stream& on, int* out);

}  // namespace strata::detail::gpu
