#pragma once

// The codebooks in this folder are part of GGUF's i-quant formats. Their values are those of ggml's
// ggml-common.h: copyright (c) 2023-2026 The ggml authors, under the MIT licence.

#include <cstdint>

#include "strata/core/portable.hpp"

#if defined(__CUDACC__) || defined(__HIPCC__)
#define STRATA_DEVICE_CODEBOOK(name, type, count, ...) \
  [[maybe_unused]] static __device__ __align__(16) const type name##_on_device[count] = {__VA_ARGS__};
#else
#define STRATA_DEVICE_CODEBOOK(name, type, count, ...)
#endif

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define STRATA_NEAREST_CODEBOOK(name) name##_on_device
#else
#define STRATA_NEAREST_CODEBOOK(name) name##_on_host
#endif

/// Defines the type `name` for a codebook. Its `entries()` returns the host's copy of the table in host code,
/// and the GPU's copy in device code.
#define STRATA_CODEBOOK(name, type, count, ...)                                                \
  alignas(64) inline constexpr type name##_on_host[count] = {__VA_ARGS__};                     \
  STRATA_DEVICE_CODEBOOK(name, type, count, __VA_ARGS__)                                       \
  struct name {                                                                                \
    using entry = type;                                                                        \
    static constexpr int size = count;                                                         \
    STRATA_HOST_DEVICE static const entry* entries() { return STRATA_NEAREST_CODEBOOK(name); } \
  }
