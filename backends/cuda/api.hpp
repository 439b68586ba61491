#pragma once

// What backends/driver needs to know of CUDA.

#include <cuda_runtime.h>

#include <string_view>

namespace strata::detail::gpu::api {

inline constexpr std::string_view name = "CUDA";
inline constexpr std::string_view card_tool = "nvidia-smi";
inline constexpr std::string_view how_to_add_kernels = "configure with -DCMAKE_CUDA_ARCHITECTURES=native";

/// With these flags, every GPU reaches pinned memory at the host's own address, and sees the host's writes
/// while kernels run.
inline constexpr unsigned pinned_flags = cudaHostAllocMapped | cudaHostAllocPortable;

inline bool lacks_kernels(cudaError_t status) {
  return status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion;
}

/// Uploads a CUDA graph now, so that its first launch does not have to.
inline cudaError_t upload(cudaGraphExec_t graph, cudaStream_t on) { return cudaGraphUpload(graph, on); }

}  // namespace strata::detail::gpu::api
