#pragma once

#include "scheduler.hpp"

namespace strata::detail::gpu::emulator {

/// The shared memory that a thread block can have on a GeForce of the RTX 30 series or later.
inline constexpr std::size_t geforce_shared_bytes = 99 << 10;

/// The shared memory that launches may ask for, and that a back end reports when it is opened. A test may
/// raise it as far as `geforce_shared_bytes`.
inline std::size_t shared_limit = max_shared_bytes;

}  // namespace strata::detail::gpu::emulator
