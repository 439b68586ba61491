#include <algorithm>

#include "gpu/vendor.hpp"
#include "runtime/check.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::gpu {
namespace {

/// Some runtimes end the process at the first launch on a card that the program has no code for.
void require_kernels(int device, const hipDeviceProp_t& properties) {
  const std::string_view described = properties.gcnArchName;  // Such as gfx906:sramecc+:xnack-
  const std::string_view target = described.substr(0, described.find(':'));
  if (std::string_view(" " STRATA_HIP_TARGETS " ").find(fmt::format(" {} ", target)) !=
      std::string_view::npos)
    return;
  fail(
      "GPU {}, the {}, is a {}, and this build has kernels for {}; choose another with --gpus, {} if it is "
      "an RX 6000 or later, {}",
      device, std::string(properties.name), target, STRATA_HIP_TARGETS, api::how_to_add_kernels, use_the_cpu);
}

}  // namespace

vendor::card vendor::open(int device) {
  require_card(device);
  hipDeviceProp_t properties{};
  check(hipGetDeviceProperties(&properties, device), "describe the card");
  require_kernels(device, properties);
  select(device);

  // The card's used bytes are ours only while nothing else uses it, such as a display.
  constexpr std::uint64_t most_overhead = 384 * mib;
  const std::uint64_t total = properties.totalGlobalMem;
  return {.name = properties.name,
          .total_bytes = total,
          .overhead_bytes = std::min(total - std::min(total, free_bytes()), most_overhead),
          .limits = {.multiprocessors = properties.multiProcessorCount,
                     .max_shared_bytes = properties.sharedMemPerBlock}};
}

}  // namespace strata::detail::gpu
