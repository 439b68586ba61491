#pragma once

// The emulator's versions of what a CUDA compiler has built in.

#include <cmath>

#include "gpu/plain/builtins.hpp"

/// Shared memory is static storage, poisoned before each launch. Blocks run one after another, so each finds
/// in it what the previous block left.
#define __shared__ static

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

inline float rsqrtf(float x) { return 1.0F / std::sqrt(x); }
