#include <algorithm>
#include <bit>
#include <mutex>

#include "driver/cards.hpp"
#include "driver/check.hpp"
#include "gpu/vendor.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/os/variables.hpp"

namespace strata::detail::gpu {
namespace {

/// Compute capabilities, times ten. Turing is the first whose tensor cores the kernels use, and Pascal the
/// first with fp16 arithmetic.
constexpr int turing = 75;
constexpr int pascal = 60;

#ifdef STRATA_OLD_CARDS
constexpr int oldest_card = pascal;
#else
constexpr int oldest_card = turing;
#endif

std::size_t stack_bytes() {
  std::size_t bytes = 0;
  check(cudaDeviceGetLimit(&bytes, cudaLimitStackSize), "read the size of a stack");
  return bytes;
}

/// The driver reserves a stack for every thread that the GPU can hold, 264 MiB in all on an H100. Our kernels
/// need almost none, and the driver grows the stacks for a kernel that needs more. A size other than the
/// driver's default is left alone.
void shrink_stacks() {
  constexpr std::size_t drivers_choice = 1024, ours = 128;
  if (stack_bytes() == drivers_choice)
    check(cudaDeviceSetLimit(cudaLimitStackSize, ours), "shrink the stacks");
}

/// Estimates the VRAM that a fresh CUDA context takes. That is `used`, if no other process shares the GPU. In
/// case one does, it is capped by a stack for every thread that the GPU can hold, plus an allowance for the
/// driver's buffers and the kernels' code.
std::uint64_t context_bytes(const cudaDeviceProp& properties, std::uint64_t used) {
  constexpr std::uint64_t allowance = 384 * mib;
  return std::min<std::uint64_t>(used, allowance + stack_bytes() * properties.multiProcessorCount *
                                                       properties.maxThreadsPerMultiProcessor);
}

}  // namespace

void prepare_driver() {
  // Lazy loading of a kernel can deadlock behind a kernel that waits for the host, so all are loaded eagerly.
  // The driver reads this variable when it starts, and offers no other way to set it. Only the first call
  // sets it, since other threads may be reading the environment later.
  static std::once_flag first;
  std::call_once(first, [] { set_variable("CUDA_MODULE_LOADING", "EAGER"); });

  // With no driver, Linux's runtime reports version 0, and Windows' fails.
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
    fail<no_usable_card>("no NVIDIA driver for CUDA {} is installed; install the latest",
                         CUDART_VERSION / 1000);
  // A driver supports every runtime of its own major version.
  if (driver / 1000 < CUDART_VERSION / 1000) {
    fail<no_usable_card>("the NVIDIA driver supports CUDA {}.{}, and this build needs {}; update it",
                         driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
}

std::string problem_with(const cudaDeviceProp& properties) {
  const int capability = properties.major * 10 + properties.minor;
  if (capability >= oldest_card) return {};
  return fmt::format("the {} is too old for this build, with compute capability {}.{}; {}",
                     std::string(properties.name), properties.major, properties.minor,
                     capability >= pascal ? "build the preset cuda12" : "use a GTX 10 or later");
}

vendor::card vendor::open(int device) {
  const cudaDeviceProp properties = properties_of(device);
  select(device);
  shrink_stacks();

  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "start");
  return {.name = properties.name,
          .total_bytes = total,
          .overhead_bytes = context_bytes(properties, total - free),
          .is_wddm = has_windows_display_drivers() && properties.tccDriver == 0,
          .luid = std::bit_cast<std::uint64_t>(properties.luid),
          .limits = {
              .multiprocessors = properties.multiProcessorCount,
              .max_shared_bytes = std::max(properties.sharedMemPerBlock, properties.sharedMemPerBlockOptin),
              .overlaps_launches = properties.major >= 9}};
}

}  // namespace strata::detail::gpu
