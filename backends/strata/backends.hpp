#pragma once

// The built-in back ends that `engine` can be given. strata/backend/concept.hpp says how to write another.

#include "cpu/backend.hpp"
#ifdef STRATA_WITH_GPU
#include "gpu/backend.hpp"
#endif

namespace strata::backends {

/// The GPU, in a program that is linked with one of its back ends; otherwise the CPU.
#ifdef STRATA_WITH_GPU
using linked = gpu;
#else
using linked = cpu;
#endif

}  // namespace strata::backends
