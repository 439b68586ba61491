#include "device.hpp"
#include "gpu/kernels.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int threads = 256;
constexpr std::size_t max_blocks = 1024;

/// Copies whole `Unit`s, and then the remaining bytes. With a null `from`, it writes zeros.
template <class Unit>
__global__ void __launch_bounds__(threads)
    transfer_kernel(std::byte* to, const std::byte* from, std::size_t bytes) {
  release_dependents();
  await_inputs();
  const std::size_t first = std::size_t{blockIdx.x} * threads + threadIdx.x;
  const std::size_t units = bytes / sizeof(Unit);
  for (std::size_t i = first; i < units; i += std::size_t{gridDim.x} * threads) {
    reinterpret_cast<Unit*>(to)[i] = from ? reinterpret_cast<const Unit*>(from)[i] : Unit{};
  }
  if (const std::size_t i = units * sizeof(Unit) + first; i < bytes) to[i] = from ? from[i] : std::byte{};
}

template <class Unit>
void transfer_by(const stream& on, void* to, const void* from, std::size_t bytes) {
  const std::size_t blocks = min(ceil_div(bytes, threads * sizeof(Unit)), max_blocks);
  launch(on, entry_point<transfer_kernel<Unit>>, blocks, threads, 0, static_cast<std::byte*>(to),
         static_cast<const std::byte*>(from), bytes);
}

}  // namespace

void copy_by_kernel(const stream& on, void* to, const void* from, std::size_t bytes) {
  const std::uintptr_t addresses =
      reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from);
  if (addresses % sizeof(uint4) == 0) {
    transfer_by<uint4>(on, to, from, bytes);
  } else if (addresses % sizeof(std::uint32_t) == 0) {
    transfer_by<std::uint32_t>(on, to, from, bytes);
  } else {
    transfer_by<std::byte>(on, to, from, bytes);
  }
}

void clear_by_kernel(const stream& on, void* to, std::size_t bytes) {
  copy_by_kernel(on, to, nullptr, bytes);
}

}  // namespace strata::detail::gpu
