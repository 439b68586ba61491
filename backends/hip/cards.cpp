#include <algorithm>
#include <bit>

#include "driver/cards.hpp"
#include "driver/check.hpp"
#include "gpu/vendor.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::gpu {
namespace {

/// From RDNA (gfx10) on, HIP's `multiProcessorCount` counts pairs of compute units.
int compute_units(const hipDeviceProp_t& properties) {
  const bool is_rdna = std::string_view(properties.gcnArchName).starts_with("gfx1");
  return properties.multiProcessorCount * (is_rdna ? 2 : 1);
}

}  // namespace

/// HIP needs no preparation, and reports a missing driver when the GPUs are counted.
void prepare_driver() {}

/// Checks the GPU's target up front, since some HIP runtimes end the process at the first launch on a GPU
/// that the program has no code for.
std::string problem_with(const hipDeviceProp_t& properties) {
  const std::string_view described = properties.gcnArchName;  // Such as gfx906:sramecc+:xnack-
  const std::string_view target = described.substr(0, described.find(':'));
  if (std::string_view(" " STRATA_HIP_TARGETS " ").find(fmt::format(" {} ", target)) !=
      std::string_view::npos)
    return {};
  return fmt::format("the {} is a {}, and this build has kernels for {}; {} if it is an RX 6000 or later",
                     std::string(properties.name), target, STRATA_HIP_TARGETS, api::how_to_add_kernels);
}

vendor::card vendor::open(int device) {
  const hipDeviceProp_t properties = properties_of(device);
  select(device);

  // The VRAM in use is this process's overhead only if nothing else, such as a display, uses the GPU. Hence
  // the cap.
  constexpr std::uint64_t most_overhead = 384 * mib;
  const std::uint64_t total = properties.totalGlobalMem;
  return {.name = properties.name,
          .total_bytes = total,
          .overhead_bytes = std::min(left_of(total, free_bytes()), most_overhead),
          .is_wddm = has_windows_display_drivers(),
#ifdef _WIN32
          .luid = std::bit_cast<std::uint64_t>(properties.luid),
#endif
          .limits = {.multiprocessors = compute_units(properties),
                     .max_shared_bytes = properties.sharedMemPerBlock}};
}

}  // namespace strata::detail::gpu
